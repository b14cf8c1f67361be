"""A buddy allocator: it hands out aligned runs of blocks whose lengths are powers of two."""


def order_of(length: int) -> int:
    """The exponent of the shortest run that holds `length` blocks."""
    return (length - 1).bit_length()


class Buddy:
    def __init__(self, num_blocks: int) -> None:
        self.longest = 1 << (num_blocks.bit_length() - 1)
        self._free: list[dict[int, None]] = [{} for _ in range(num_blocks.bit_length())]  # starts, by order
        start = 0
        for order in reversed(range(len(self._free))):
            if num_blocks >> order & 1:
                self._free[order][start], start = None, start + (1 << order)

    def take(self, length: int) -> int | None:
        """Where the run starts. The shortest free one that fits is halved until it only just does."""
        wanted = order_of(length)
        found = next((order for order in range(wanted, len(self._free)) if self._free[order]), None)
        if found is None:
            return None
        start, _ = self._free[found].popitem()
        for order in range(wanted, found):
            self._free[order][start + (1 << order)] = None
        return start

    def give_back(self, start: int, length: int) -> None:
        order = order_of(length)
        while (buddy := start ^ (1 << order)) in self._free[order]:
            del self._free[order][buddy]
            start, order = min(start, buddy), order + 1
        self._free[order][start] = None
