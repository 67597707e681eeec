"""Notices what a job's code changes in its contexts, so that a savepoint can put them back in place."""

from collections.abc import Collection, Iterable
from itertools import compress, count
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
        self._parents: set[int] = set()  # the positions of those that have held other containers
        self.add(contexts)

    def add(self, values: Iterable[Any]) -> None:
        """The containers among them and inside those, unless they are known."""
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
                    self._copies.append(None)
                    waiting.append(self._copy(len(self._copies) - 1))

    def refresh(self) -> dict[int, Container]:
        """Returns the earlier contents of those that have changed since the last call, by position."""
        changed = set(compress(count(), map(ne, self._containers, self._copies)))
        changed.update(filter(self._holds_other_objects, self._parents - changed))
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

    def _copy(self, position: int) -> list[Any]:
        """Returns its values, if there are containers among them."""
        copy = self._copies[position] = self._containers[position].copy()
        if not any(issubclass(kind, dict | list | tuple) for kind in set(map(type, _values(copy)))):
            return []
        self._parents.add(position)
        return list(_values(copy))

    def _holds_other_objects(self, position: int) -> bool:
        """An equal container in another's place is a change too: putting the old one back would not reach it."""
        return any(map(is_not, _values(self._containers[position]), _values(self._copies[position])))


def _values(container: Container) -> Collection[Any]:
    return container.values() if isinstance(container, dict) else container
