"""What must be true of a block manager between steps. Everything is counted again from scratch."""

from collections import Counter

from kvlab.blocks.manager import BlockManager
from kvlab.blocks.pool import BlockPool
from kvlab.blocks.sequence import Sequence


class InvariantError(AssertionError):
    """A fault in kvlab or in a policy, never in a user's input."""


def check_invariants(manager: BlockManager) -> None:
    for pool, swapped in (manager.pool, False), (manager.host.pool, True):
        seqs = [seq for seq in manager.sequences.values() if seq.swapped == swapped]
        _check_counts(pool, Counter(block_id for seq in seqs for _, block_id in seq.entries()))
        _check_index(pool)
        for seq in seqs:
            _check_tables(manager, pool, seq)


def require(holds: bool, rule: str) -> None:
    if not holds:
        raise InvariantError(rule)


def _check_counts(pool: BlockPool, owners: Counter[int]) -> None:
    for block in pool.blocks:
        if block.ref_count != owners[block.id]:
            raise InvariantError(
                f"Block {block.id} has ref count {block.ref_count} and {owners[block.id]} owners."
            )
    unowned = [block_id for block_id in range(pool.num_blocks) if block_id not in owners]
    require(sorted(pool.free_queue()) == unowned, "The free queue must list each block with no owner, once.")
    require(pool.num_references == owners.total(), "The ref counts must add up to the pool's total.")
    cached = sum(block.key is not None and block.ref_count == 0 for block in pool.blocks)
    counted = len(owners), sum(count > 1 for count in owners.values()), cached
    kept = pool.num_used, pool.num_shared, pool.num_cached
    require(kept == counted, f"Used, shared and cached blocks are given as {kept}, but number {counted}.")


def _check_index(pool: BlockPool) -> None:
    keyed = [block.id for block in pool.blocks if block.key is not None]
    require(
        sorted(block.id for block in pool.index) == keyed, "The index must list each block with a key, once."
    )
    for block in pool.blocks:
        if block.key and not pool.index.find(block.key):
            raise InvariantError(f"Block {block.id} cannot be found by its key.")


def _check_tables(manager: BlockManager, pool: BlockPool, seq: Sequence) -> None:
    groups, size, computed = manager.groups, manager.block_size, seq.num_computed_tokens
    ids = [block_id for _, block_id in seq.entries()]
    require(len(set(ids)) == len(ids), f"Sequence {seq.id} names a block twice.")
    for group, table in enumerate(seq.block_tables):
        needed = groups.first_visible(group, computed), groups.blocks_for(computed)
        require(
            (table.start, len(table)) == needed, f"Sequence {seq.id} must hold just the blocks it can see."
        )
    for (_, group, index), block_id in seq.entries():
        if key := pool.blocks[block_id].key:
            written = tuple(seq.token_ids[index * size : min((index + 1) * size, computed)])
            right = (key.tokens, key.salt, key.group, key.depth) == (written, seq.salt, group, index)
            require(right, f"Block {block_id} is cached as something other than what {seq.id} wrote to it.")
