"""How attention is cut up for a card: its tiles, and into how many parts a context is split."""

from dataclasses import dataclass
from typing import NamedTuple

from triton import next_power_of_2

MIN_DOT = 16  # the least that tl.dot takes along any side
MAX_DIM_TILE = 256
MAX_SPLITS = 32
PROGRAMS_PER_MULTIPROCESSOR = 4  # enough loads in flight to hide the memory's latency


class Tiles(NamedTuple):
    rows: int  # of queries
    tokens: int  # of the context
    num_warps: int
    num_stages: int  # a key's address is itself loaded, so it takes three to load ahead


class Architecture(NamedTuple):
    """For heads of up to 128 16-bit numbers. Larger ones get fewer rows and tokens."""

    decode: Tiles
    prefill: Tiles


# Chosen from the compiler's reports of registers and shared memory, not from timings.
TURING = Architecture(Tiles(16, 16, 4, 1), Tiles(16, 16, 4, 1))  # Triton uses no tensor cores here
SMALL_SHARED_MEMORY = Architecture(Tiles(16, 32, 4, 3), Tiles(64, 32, 4, 3))  # 99 KiB
A100 = Architecture(Tiles(16, 64, 4, 3), Tiles(64, 32, 4, 3))
H100 = Architecture(Tiles(16, 64, 4, 3), Tiles(128, 64, 8, 3))


@dataclass(frozen=True)
class Card:
    capability: int  # 90 for sm_90
    multiprocessors: int

    @property
    def programs(self) -> int:
        """How many it takes to keep the card busy."""
        return PROGRAMS_PER_MULTIPROCESSOR * self.multiprocessors

    def tiles(self, decode: bool, head_bytes: int) -> Tiles:
        others = TURING if self.capability < 80 else SMALL_SHARED_MEMORY
        architecture = {80: A100, 90: H100}.get(self.capability, others)
        tiles, excess = architecture.decode if decode else architecture.prefill, max(1, head_bytes // 256)
        return tiles._replace(
            rows=max(MIN_DOT, tiles.rows // excess), tokens=max(MIN_DOT, tiles.tokens // excess)
        )

    def splits(self, programs: int) -> int:
        """It follows from the batch's size alone, so that a graph serves contexts of any length."""
        return max(1, min(MAX_SPLITS, self.programs // programs))


INTERPRETER = Card(80, 3)  # so few that a test's batches are both split and not


def dim_tile(dim: int) -> int:
    return min(MAX_DIM_TILE, max(MIN_DOT, next_power_of_2(dim)))
