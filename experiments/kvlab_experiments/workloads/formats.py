"""The kinds of file that kvlab reads: the fields that tell each, and what those mean."""

from collections.abc import Collection
from dataclasses import dataclass

INPUT = (
    *("input_tokens", "input_length", "input_len", "prompt_tokens", "prompt_length", "prompt_len"),
    *("context_tokens", "contexttokens", "request_tokens", "num_prefill_tokens"),
)
OUTPUT = (
    *("output_tokens", "output_length", "output_len", "completion_tokens", "max_tokens"),
    *("generated_tokens", "generatedtokens", "response_tokens", "num_decode_tokens"),
)
ARRIVAL = ("arrival_s", "arrived_at")  # seconds from the start
TIMESTAMP = ("timestamp", "time_stamp", "time", "arrival_time", "arrival")  # the earliest is the start
PROMPT = ("turns", "prompt", "prompts")
MESSAGES = ("conversations", "messages")
TELLING = (*INPUT, *PROMPT[1:], "instruction")  # a header has one of these
SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Format:
    title: str
    signs: tuple[tuple[str, ...], ...]  # a record has one field of each
    time_unit: str | None = "s"  # None for dates
    block_tokens: int | None = None  # for each hash id


# In the order in which they are tried.
FORMATS = {
    "mt-bench": Format("MT-Bench", (("question_id",), ("turns",))),
    "prompts": Format("prompts", (PROMPT,)),
    "sharegpt": Format("ShareGPT", (MESSAGES,)),
    "alpaca": Format("Alpaca", (("instruction",),)),
    "bailian": Format("a Bailian trace", (("hash_ids",), ("chat_id",)), "s", 16),
    "mooncake": Format("a Mooncake trace", (("hash_ids",), ("input_length",)), "ms", 512),
    "azure": Format("an Azure trace", (("context_tokens", "contexttokens"),), None),
    "burstgpt": Format("a BurstGPT trace", (("request_tokens",),)),
    "vidur": Format("a Vidur trace", (("num_prefill_tokens",),)),
    "lengths": Format("lengths", (INPUT,)),
    "text": Format("text with a prompt a line", ((),)),
}


def detect(fields: Collection[str]) -> str:
    fitting = (name for name, kind in FORMATS.items() if all(set(sign) & set(fields) for sign in kind.signs))
    return next(fitting, "prompts")
