"""Notices what a job's code changes in its contexts, so that a savepoint can put them back in place."""

from collections.abc import Collection, Iterable
from itertools import compress, count, repeat
from operator import is_not, ne, not_
from typing import Any

Container = dict | list


class ContextCopies:
    """A shallow copy of each dict and list in the contexts.

    Every reject takes new savepoints, and walking a large context in Python for each would take most of a run. So
    the copies are kept, compared by `map`, and made again only where something has changed.
    """

    def __init__(self, contexts: Iterable[Container]) -> None:
        self._containers: list[Any] = []
        self._copies: list[Any] = []
        self._known: set[int] = set()  # the containers' ids
        self._values: list[Collection[Any]] = []  # live views of the containers
        self._copied_values: list[Collection[Any]] = []
        self.add(contexts)

    def add(self, values: Iterable[Any]) -> None:
        """Starts to follow the dicts and lists among these values and inside them, unless they are followed already."""
        waiting = [list(values)]
        while waiting:
            values = waiting.pop()
            is_known = map(self._known.__contains__, map(id, values))
            for value in compress(values, map(not_, is_known)):
                if isinstance(value, tuple):
                    waiting.append(list(value))
                elif isinstance(value, dict | list):
                    self._known.add(id(value))
                    self._containers.append(value)
                    self._values.append(_values_of(value))
                    self._copies.append(None)
                    self._copied_values.append(())
                    waiting.append(self._copy(len(self._copies) - 1))

    def refresh(self) -> dict[int, Container]:
        """Returns the earlier contents of the containers that have changed since the last call, by position."""
        changed = set(compress(count(), map(ne, self._containers, self._copies)))
        # An equal value in another's place is a change too: it may be a new list, or 1.50 in place of 1.5.
        replaced_values = map(map, repeat(is_not), self._values, self._copied_values)
        changed.update(compress(count(), map(any, replaced_values)))
        earlier = {position: self._copies[position] for position in changed}
        for position in changed:
            self.add(self._copy(position))
        return earlier

    def put_back(self, earlier: dict[int, Container]) -> None:
        for position, contents in earlier.items():
            container = self._containers[position]
            container.clear()
            if isinstance(container, list):
                container.extend(contents)
            else:
                container.update(contents)
            self._copies[position] = contents
            self._copied_values[position] = _values_of(contents)

    def _copy(self, position: int) -> list[Any]:
        """Copies one container. Returns its values if there are containers among them, or else an empty list."""
        copy = self._copies[position] = self._containers[position].copy()
        values = self._copied_values[position] = _values_of(copy)
        has_containers = any(issubclass(kind, dict | list | tuple) for kind in set(map(type, values)))
        return list(values) if has_containers else []


def _values_of(container: Container) -> Collection[Any]:
    return container.values() if isinstance(container, dict) else container
