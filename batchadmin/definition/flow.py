"""Turns a list of steps and their `on` into a graph, which the engine and the restart plan both walk."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from batchadmin.definition.steps import Decision, Step
from batchadmin.definition.transitions import FAILED, End, Fail, GiveUp, Stop, is_for_failure, matches, specificity
from batchadmin.errors import InvalidJobDefinition


@dataclass(frozen=True)
class Pause:
    key: str  # remembered by the instance once it has stopped here
    then: "Target"


# A step's name, an ending, or None for running off the end of the list.
Target = str | End | Fail | Pause | None


@dataclass(frozen=True)
class Route:
    pattern: str
    target: Target
    gives_up: bool


@dataclass(frozen=True)
class Node:
    step: Step
    routes: Sequence[Route]  # the most specific first
    next: Target
    handles_failure: bool  # runs only on the way from a failed step to a failed job

    def walk(self, handlers: bool = True) -> Iterator["Node"]:
        """This node, and those inside its FlowStep or Split."""
        if handlers or not self.handles_failure:
            yield self
            for flow in self.step.flows:
                yield from flow.walk(handlers)

    def route(self, code: str) -> Route | None:
        return next((route for route in self.routes if matches(route.pattern, code)), None)

    def after(self, code: str) -> Target:
        route = self.route(code)
        if route:
            return route.target
        return Fail() if code == FAILED else self.next

    @property
    def after_success(self) -> list[Target]:
        """Everywhere that the step can lead when it completes."""
        routes = [route for route in self.routes if not is_for_failure(route.pattern)]
        exhaustive = isinstance(self.step, Decision) or any(route.pattern == "*" for route in routes)
        return [route.target for route in routes] + ([] if exhaustive else [self.next])

    @property
    def after_failure(self) -> list[Target]:
        route = self.route(FAILED)
        return [route.target] if route else []


class Flow:
    """Transitions lead only forwards, so a flow always ends and no step is visited twice."""

    def __init__(self, steps: Any) -> None:
        steps = _as_list(steps)
        if not steps or not all(isinstance(step, Step) for step in steps):
            raise InvalidJobDefinition("Give a list of one or more steps, such as TaskStep or ChunkStep.")
        self._backwards: list[Node] = []
        self.start = self._link(steps, None, frozenset(), in_handler=False)
        self.nodes: Sequence[Node] = self._backwards[::-1]  # each comes before all that it leads to
        self._by_name = {node.step.name: node for node in self.nodes}
        self._ahead: dict[Target, frozenset[Target]] = {}
        for node in self._backwards:
            targets = [*node.after_success, *(route.target for route in node.routes)]
            self._ahead[node.step.name] = frozenset([node.step.name]).union(*map(self.ahead_of, targets))
        reachable = self.ahead_of(self.start)
        unreachable = [name for name in self._by_name if name not in reachable]
        if unreachable:
            raise InvalidJobDefinition(f"Nothing leads to step {unreachable[0]}; route to it, or remove it.")

    def ahead_of(self, target: Target) -> frozenset[Target]:
        """Every step and ending that can be reached from `target`, which is one of them."""
        target = past_pauses(target)
        return self._ahead.get(target, frozenset([target]))

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    def walk(self, handlers: bool = True) -> Iterator[Node]:
        return (inner for node in self.nodes for inner in node.walk(handlers))

    def _link(self, steps: Sequence[Step], after: Target, later: frozenset[str], in_handler: bool) -> Target:
        """Adds the steps from last to first, and returns where they begin. `later` are the steps ahead."""
        for step in reversed(steps):
            patterns = sorted(step.on, key=specificity, reverse=True)
            routes = [self._route(step, pattern, after, later, in_handler) for pattern in patterns]
            self._backwards.append(Node(step, routes[::-1], after, in_handler))
            after = step.name
            later = later | {step.name}
        return after

    def _route(self, step: Step, pattern: str, after: Target, later: frozenset[str], in_handler: bool) -> Route:
        def refuse(problem: str) -> NoReturn:
            raise InvalidJobDefinition(f"Step {step.name}, on {pattern!r}: {problem}.")

        branch = step.on[pattern]
        gives_up = isinstance(branch, GiveUp)
        if not pattern or ((gives_up or is_for_failure(pattern)) and not matches(pattern, FAILED)):
            refuse("give a pattern that can match; to handle a failure, or to use GiveUp, write 'FAILED'")
        if pattern == "STOPPED" or (
            "FAIL" in pattern and not is_for_failure(pattern) and matches(pattern.lstrip("*"), FAILED)
        ):
            refuse(
                "this pattern cannot match a failure or a stop; write 'FAILED' for a failure, and note that no "
                "transition can handle a stop"
            )
        if is_for_failure(pattern) and not gives_up:
            after = Fail()
            later = frozenset()
            in_handler = True
        steps = _as_list(branch.then if gives_up else branch)
        if steps and isinstance(steps[-1], str | End | Fail | Stop):
            ending = steps.pop()
            name = _step_named_by(ending)
            if in_handler and not isinstance(ending, Fail) and name not in later:
                refuse(
                    "the job fails after a failure's handler has run, so the handler cannot lead to a later step, "
                    "End() or Stop(); list its steps here, or use GiveUp(...) to carry on without the failed work"
                )
            if name is not None and name not in later:
                refuse(f"there is no later step named {name!r} here; choose from {', '.join(sorted(later)) or 'none'}")
            if isinstance(ending, Stop):  # the pause's key is stored
                after = Pause(f"step {step.name}, on {pattern}", name or after)
            else:
                after = ending
        if not all(isinstance(each, Step) for each in steps):
            refuse("give steps, then at most one of a later step's name, End(), Fail() or Stop()")
        return Route(pattern, self._link(steps, after, later, in_handler), gives_up)


def _step_named_by(ending: str | End | Fail | Stop) -> str | None:
    if isinstance(ending, Stop):
        return ending.resume_at
    return ending if isinstance(ending, str) else None


def _as_list(steps: Any) -> list[Any]:
    return list(steps) if isinstance(steps, list | tuple) else [steps]


def past_pauses(target: Target, taken: Container[str] | None = None) -> Target:
    """Where `target` leads once its pauses are over: all of them, or those already `taken`."""
    while isinstance(target, Pause) and (taken is None or target.key in taken):
        target = target.then
    return target
