"""Which block holds which tokens, and for whom. Bookkeeping only: no tensor is touched here."""

from kvlab.blocks.block import Block, RequestInfo
from kvlab.blocks.invariants import InvariantError, check_invariants
from kvlab.blocks.manager import BlockManager
from kvlab.blocks.sequence import Chunk, Sequence

__all__ = ["Block", "BlockManager", "Chunk", "InvariantError", "RequestInfo", "Sequence", "check_invariants"]
