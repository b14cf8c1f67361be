"""A second pool in host memory, for swapped sequences and for cached blocks that the device evicted."""

from dataclasses import dataclass, field
from typing import Literal

from kvlab.blocks.block import Block
from kvlab.blocks.hashing import BlockKey
from kvlab.blocks.pool import BlockPool
from kvlab.blocks.sequence import Entry, Sequence
from kvlab.events import Event

Direction = Literal["swap_in", "swap_out"]


@dataclass
class Transfers:
    """The (source, destination) copies that must precede a step's forward pass, in this order."""

    swap_out: list[tuple[int, int]] = field(default_factory=list)
    swap_in: list[tuple[int, int]] = field(default_factory=list)
    copy: list[tuple[int, int]] = field(default_factory=list)


class HostTier:
    def __init__(self, num_blocks: int, device: BlockPool, events: list[Event] | None) -> None:
        self.pool = BlockPool(num_blocks, "lru", events, host=True)
        self.in_transit: list[Block] = []  # held for the step, so that no other copy can land on them
        self._device = device

    def end_step(self) -> None:
        for block in self.in_transit:
            self.pool.release(block, None, "free")
        self.in_transit.clear()

    def keep(self, block: Block) -> None:
        self.pool.hold(block, None, "hit")
        self.in_transit.append(block)

    def spill(self, block: Block, key: BlockKey, needed_by: str, transfers: Transfers) -> None:
        """Save the content of a block that the device is evicting, if there is room."""
        if self.pool.num_free and not self.pool.index.find(key):
            copy = self.pool.take_unowned(needed_by)
            self.pool.publish(copy, key, block.request)
            self.in_transit.append(copy)
            transfers.swap_out.append((block.id, copy.id))

    def fetch(self, block: Block, entry: Entry, transfers: Transfers) -> Block:
        """Bring a cached block back for a hit. The caller has kept it."""
        return _copy_to(self._device, block, entry, transfers.swap_in, "swap_in")

    def move(self, seqs: list[Sequence], transfers: Transfers, swap_in: bool, headroom: int = 0) -> bool:
        """Move sequences to the other tier, or do nothing if that would not leave `headroom` blocks free.

        A block that they share moves once, and one whose content is there already is not copied.
        """
        source, target = (self.pool, self._device) if swap_in else (self._device, self.pool)
        entries = [(seq, entry, source.blocks[block_id]) for seq in seqs for entry, block_id in seq.entries()]
        blocks = dict.fromkeys(block for _, _, block in entries)
        moved = {block: twin for block in blocks if block.key and (twin := target.index.find(block.key))}
        idle_twins = {twin for twin in moved.values() if twin.ref_count == 0}
        if len(blocks) - len(moved) + len(idle_twins) + headroom > target.num_free:
            return False

        cause: Direction = "swap_in" if swap_in else "swap_out"
        pairs = transfers.swap_in if swap_in else transfers.swap_out
        # Twins first, or taking a block for another could evict one of them.
        for seq, entry, block in sorted(entries, key=lambda item: item[2] not in moved):
            if block in moved:
                target.hold(moved[block], entry, cause)
            else:
                moved[block] = _copy_to(target, block, entry, pairs, cause)
                self.keep(block if swap_in else moved[block])
            seq.block_tables[entry.group][entry.position] = moved[block].id
        for _, entry, block in reversed(entries):
            source.release(block, entry, cause)
        for seq in seqs:
            seq.swapped = not swap_in
        return True


def _copy_to(
    pool: BlockPool, block: Block, entry: Entry, pairs: list[tuple[int, int]], cause: Direction
) -> Block:
    copy = pool.take(entry, cause, source=block.id)
    pairs.append((block.id, copy.id))
    if block.key:
        pool.publish(copy, block.key, block.request)
    return copy
