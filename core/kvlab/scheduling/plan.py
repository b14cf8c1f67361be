"""What the scheduler asks of an executor for one step."""

from dataclasses import dataclass
from typing import NamedTuple

from kvlab.blocks import Chunk
from kvlab.blocks.host_tier import Transfers
from kvlab.scheduling.request import Completion, Request


class Draw(NamedTuple):
    """A chunk reaches its sequence's end, so tokens are to be chosen from the logits of its last row."""

    chunk: int  # its index in the plan
    request: Request
    seq: Completion
    num_tokens: int


@dataclass(frozen=True)
class StepPlan:
    transfers: Transfers
    chunks: list[Chunk]
    draws: list[Draw]
    prefill_tokens: int = 0
    decode_tokens: int = 0
    context_tokens: int = 0  # that attention reads
    attention_pairs: int = 0  # of a query and a key
