"""The order in which requests arrive and are served."""

import heapq
from collections.abc import Callable

from kvlab.scheduling.request import Request

Rank = Callable[[Request], tuple[float, ...]]  # the lowest is served first and preempted last


def by_arrival(request: Request) -> tuple[float, ...]:
    return request.arrival_time, request.number


def by_priority(request: Request) -> tuple[float, ...]:
    return request.priority, *by_arrival(request)


SCHEDULING_POLICIES: dict[str, Rank] = {
    "fcfs": by_arrival,
    "priority": by_priority,
    "longest_prefix": by_arrival,
}


class RequestQueue:
    """A heap from which any request can be removed: its entry is dropped when it reaches the top."""

    def __init__(self, rank: Rank) -> None:
        self._rank = rank
        self._heap: list[tuple[tuple[float, ...], Request]] = []
        self._members: set[Request] = set()

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, request: Request) -> bool:
        return request in self._members

    def push(self, request: Request) -> None:
        self._members.add(request)
        heapq.heappush(self._heap, (self._rank(request), request))

    def first(self) -> Request | None:
        return self._heap[0][1] if self._heap else None

    def head(self, count: int) -> list[Request]:
        """The first `count`, in order. A heap entry's children are the only new candidates for the next."""
        found: dict[Request, None] = {}
        frontier = [(self._heap[0][0], 0)] if self._heap else []
        while frontier and len(found) < count:
            _, index = heapq.heappop(frontier)
            if (request := self._heap[index][1]) in self._members:
                found[request] = None
            for child in range(2 * index + 1, min(2 * index + 3, len(self._heap))):
                heapq.heappush(frontier, (self._heap[child][0], child))
        return list(found)

    def discard(self, request: Request) -> None:
        self._members.discard(request)
        while self._heap and self._heap[0][1] not in self._members:
            heapq.heappop(self._heap)
