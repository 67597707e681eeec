"""Lays a job's flow out from top to bottom, for a template to draw."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

from batchadmin.definition.approval import Approval
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import FlowStep, JobStep, Split
from batchadmin.definition.external import ExternalStep
from batchadmin.definition.flow import Flow, Node, Pause, Target
from batchadmin.definition.steps import Decision, Step
from batchadmin.definition.transitions import COMPLETED, End, Fail, is_for_failure

_LETTER = 8  # pixels, on the wide side
_LONGEST_TEXT = 26
_STEP_HEIGHT = 46
_PILL_HEIGHT = 22
_COLUMN_GAP = 14
_ROW_GAP = 20
_PADDING = 10
_KINDS = {
    ExternalStep: "outside calls",
    ChunkStep: "chunks",
    Decision: "decision",
    Approval: "approval",
    FlowStep: "flow",
    Split: "in parallel",
}


@dataclass(frozen=True)
class Shape:
    kind: str  # step, group, ending, label or bend
    width: int
    height: int
    text: str = ""
    detail: str = ""
    state: str | None = None
    x: int = 0
    y: int = 0

    @property
    def middle(self) -> int:
        return self.x + self.width // 2

    @property
    def short_text(self) -> str:
        return _shortened(self.text)


@dataclass(frozen=True)
class Arrow:
    points: list[tuple[int, int]]
    on_failure: bool

    @property
    def path(self) -> str:
        curves = (f"C{x0},{(y0 + y) // 2} {x},{(y0 + y) // 2} {x},{y}" for (x0, y0), (x, y) in pairwise(self.points))
        return "M{},{}".format(*self.points[0]) + "".join(curves)


@dataclass
class Drawing:
    width: int = 0
    height: int = 0
    shapes: list[Shape] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)

    def add(self, other: "Drawing", x: int, y: int) -> None:
        self.shapes += [replace(shape, x=shape.x + x, y=shape.y + y) for shape in other.shapes]
        self.arrows += [replace(arrow, points=[(a + x, b + y) for a, b in arrow.points]) for arrow in other.arrows]
        self.width = max(self.width, x + other.width)
        self.height = max(self.height, y + other.height)


def draw(flow: Flow, states: Mapping[str, str | None]) -> Drawing:
    """Steps take the even rows. Each arrow has a bend in every row that it crosses, so it never runs over a step."""
    edges = {edge: label for node in flow.nodes for edge, label in _edges(node).items()}
    sources: dict[Hashable, list[Hashable]] = {node.step.name: [] for node in flow.nodes}
    for start, end in edges:
        sources.setdefault(end, []).append(start)
    row_of: dict[Hashable, int] = {}
    for each in TopologicalSorter(sources).static_order():
        row_of[each] = max((row_of[source] + 2 for source in sources[each]), default=0)
    parts = {each: _step(flow[each].step, states) if isinstance(each, str) else _ending(each) for each in row_of}

    above: dict[Hashable, list[Hashable]] = {each: [] for each in parts}
    routes: dict[tuple[Target, Target], list[Hashable]] = {}
    for (start, end), label in edges.items():
        bends = [(start, end, row) for row in range(row_of[start] + 1, row_of[end])]
        for bend in bends:
            row_of[bend] = bend[2]
            above[bend] = []
            parts[bend] = _pill("label", label) if label and bend is bends[0] else _single(Shape("bend", 8, 0))
        routes[start, end] = [start, *bends, end]
        for upper, lower in pairwise(routes[start, end]):
            above[lower].append(upper)

    middles, tops, heights = _place(parts, row_of, above)
    drawing = Drawing()
    for each, part in parts.items():
        drawing.add(part, middles[each] - part.width // 2, tops[row_of[each]])
    for edge, (first, *between, last) in routes.items():
        points = [(middles[first], tops[row_of[first]] + parts[first].height)]
        for each in (first, *between):
            row = row_of[each]
            if each != first:
                points.append((middles[each], tops[row]))
            points.append((middles[each], tops[row] + heights[row]))
        drawing.arrows.append(Arrow([*points, (middles[last], tops[row_of[last]] - 1)], is_for_failure(edges[edge])))
    return drawing


def _place(
    parts: Mapping[Hashable, Drawing], row_of: Mapping[Hashable, int], above: Mapping[Hashable, list[Hashable]]
) -> tuple[dict[Hashable, int], list[int], list[int]]:
    """The middle of each part, as near as can be below what leads to it; and each row's top and height."""
    middles: dict[Hashable, float] = {}
    tops = [0]
    heights = []
    for row in range(max(row_of.values()) + 1):
        wanted = {each: fmean([middles[up] for up in above[each]] or [0]) for each in parts if row_of[each] == row}
        edge = float("-inf")
        for each in sorted(wanted, key=wanted.__getitem__):
            middles[each] = max(wanted[each], edge + parts[each].width / 2)
            edge = middles[each] + parts[each].width / 2 + _COLUMN_GAP
        drift = fmean(middles[each] - wanted[each] for each in wanted)
        middles |= {each: middles[each] - drift for each in wanted}
        heights.append(max(parts[each].height for each in wanted))
        tops.append(tops[-1] + heights[-1] + _ROW_GAP)
    left = min(middles[each] - part.width / 2 for each, part in parts.items())
    return {each: round(middle - left) for each, middle in middles.items()}, tops, heights


def _edges(node: Node) -> dict[tuple[Target, Target], str]:
    def ways() -> Iterator[tuple[Target, str]]:
        success_routes = [route for route in node.routes if not is_for_failure(route.pattern)]
        if node.routes or node.next is not None:
            # `after_success` begins with the targets of those routes. The rest get arrows without labels.
            for target in node.after_success[len(success_routes) :]:
                yield target, ""
        for route in node.routes:
            yield route.target, f"{route.pattern}: give up" if route.gives_up else route.pattern

    edges: dict[tuple[Target, Target], str] = {}
    for target, label in ways():
        edge = node.step.name, target
        edges[edge] = f"{edges[edge] or 'any'}, {label}" if edge in edges else label
        while isinstance(target, Pause):
            edges[target, target.then] = "restart"
            target = target.then
    return edges


def _step(step: Step, states: Mapping[str, str | None]) -> Drawing:
    kind = next((name for each, name in _KINDS.items() if isinstance(step, each)), "task")
    detail = _shortened(f"job {step.job.name}" if isinstance(step, JobStep) else kind)
    width = max(150, len(_shortened(step.name)) * _LETTER + 50, len(detail) * (_LETTER - 1) + 50)
    box = Shape("step", width, _STEP_HEIGHT, step.name, detail, states.get(step.name))
    if not step.flows:
        return _single(box)
    group = Drawing()
    for flow in step.flows:
        group.add(draw(flow, states), group.width + _PADDING, _STEP_HEIGHT)
    box = replace(box, kind="group", width=max(width, group.width + _PADDING), height=group.height + _PADDING)
    whole = _single(box)
    whole.add(group, (box.width - group.width - _PADDING) // 2, 0)
    return whole


def _ending(target: Hashable) -> Drawing:
    if isinstance(target, End) and target.exit_code != COMPLETED:
        return _pill("ending", f"End: {target.exit_code}")
    if isinstance(target, Pause):
        return _pill("ending", "Stop")
    if isinstance(target, Fail):
        return _pill("ending", "Fail")
    return _pill("ending", "End")


def _pill(kind: str, text: str) -> Drawing:
    return _single(Shape(kind, len(_shortened(text)) * (_LETTER - 1) + 20, _PILL_HEIGHT, text))


def _single(shape: Shape) -> Drawing:
    return Drawing(shape.width, shape.height, [shape])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
