"""A graph whose nodes can be joined without ever making a cycle."""

from __future__ import annotations

from collections.abc import Iterable

SEARCH_LIMIT = 2000
"""The most edges that one search follows before the join is refused, which keeps the whole pass near linear."""


class Dag:
    """A directed acyclic graph whose nodes are numbered in topological order at first.

    `join` contracts two nodes, and updates the topological order by Pearce and Kelly's method.

    >>> diamond = Dag(3, [(0, 1), (1, 2), (0, 2)])
    >>> diamond.join(0, 2), diamond.join(0, 1), diamond.join(0, 2)
    (False, True, True)
    """

    def __init__(self, nodes: int, edges: Iterable[tuple[int, int]]) -> None:
        self.rank = list(range(nodes))
        self.after: list[set[int]] = [set() for _ in self.rank]
        self.before: list[set[int]] = [set() for _ in self.rank]
        for source, dest in edges:
            self.after[source].add(dest)
            self.before[dest].add(source)

    def join(self, kept: int, absorbed: int) -> bool:
        """Make two nodes one, unless a path through a third leads from either to the other."""
        first, last = sorted((kept, absorbed), key=self.rank.__getitem__)
        later = self._between(first, last, self.after)
        earlier = None if later is None else self._between(last, first, self.before)
        if later is None or earlier is None:
            return False
        order = [*earlier, kept, absorbed, *later]
        for node, rank in zip(order, sorted(self.rank[node] for node in order), strict=True):
            self.rank[node] = rank
        for forward, backward in ((self.after, self.before), (self.before, self.after)):
            for neighbour in forward[absorbed]:
                backward[neighbour].discard(absorbed)
                if neighbour != kept:
                    backward[neighbour].add(kept)
                    forward[kept].add(neighbour)
            forward[absorbed] = set()
        return True

    def _between(self, start: int, goal: int, edges: list[set[int]]) -> list[int] | None:
        """Return, in order, the nodes that `start` reaches and that are ranked between it and `goal`.

        Return None if one of them reaches `goal`, or if the search passes its limit.
        """
        low, high = sorted((self.rank[start], self.rank[goal]))
        found, pending, followed = set(), [start], 0
        while pending:
            node = pending.pop()
            followed += len(edges[node])
            if followed > SEARCH_LIMIT or (node != start and goal in edges[node]):
                return None
            fresh = [n for n in edges[node] if low < self.rank[n] < high and n not in found]
            found.update(fresh)
            pending += fresh
        return sorted(found, key=self.rank.__getitem__)
