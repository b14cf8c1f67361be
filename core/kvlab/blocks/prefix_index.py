"""The prefix cache's index: from a hash to the block that holds those tokens."""

from collections import OrderedDict
from collections.abc import Iterator

from kvlab.blocks.block import Block
from kvlab.blocks.hashing import BlockKey


class PrefixIndex:
    def __init__(self) -> None:
        self._first: dict[int, Block] = {}
        self._twins: dict[int, OrderedDict[int, Block]] = {}  # later equals; none while blocks are merged

    def __iter__(self) -> Iterator[Block]:
        yield from self._first.values()
        for twins in self._twins.values():
            yield from twins.values()

    def find(self, key: BlockKey) -> Block | None:
        """The earliest block with this content. An equal hash is not enough: the whole key must match."""
        block = self._first.get(key.hash)
        return block if block is not None and block.key == key else None

    def add(self, block: Block, key: BlockKey) -> bool:
        """Make a block findable, unless different content has its hash already."""
        first = self._first.setdefault(key.hash, block)
        if first is not block:
            if first.key != key:
                return False
            self._twins.setdefault(key.hash, OrderedDict())[block.id] = block
        block.key = key
        return True

    def remove(self, block: Block, key: BlockKey) -> None:
        block.key = None
        twins = self._twins.get(key.hash)
        if twins is None:
            del self._first[key.hash]
            return
        if self._first[key.hash] is block:
            self._first[key.hash] = twins.popitem(last=False)[1]
        else:
            del twins[block.id]
        if not twins:
            del self._twins[key.hash]
