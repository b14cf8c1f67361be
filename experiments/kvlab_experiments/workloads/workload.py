"""A workload: conversations, when each starts, and how its answers are sampled."""

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from kvlab import KvlabError, SamplingParams
from kvlab.blocks.groups import LayerGroups
from kvlab.models.chat_template import PLAIN_TEMPLATE
from kvlab.models.tokenizer import Tokenizer

INTERACTIVE_POOL_TOKENS = 768
DEFAULT_PARAMS = SamplingParams(temperature=0, max_tokens=64)


@dataclass(frozen=True)
class Item:
    """Each turn is one request. A later turn waits for the one before it, and includes its answer."""

    turns: tuple[str, ...] = ()
    token_ids: tuple[int, ...] = ()  # in place of turns
    system: str | None = None
    arrival_s: float = 0.0
    priority: int = 0
    params: SamplingParams = DEFAULT_PARAMS

    @property
    def num_requests(self) -> int:
        return len(self.turns) or 1

    def prompt(self, tokenizer: Tokenizer | None, answers: list[str], raw: bool = False) -> list[int]:
        """The tokens of the turn that follows `answers`."""
        if not self.turns:
            return list(self.token_ids)
        if tokenizer is None:
            raise KvlabError(
                "The model has no tokenizer.json, so use a workload of token ids, such as random."
            )
        messages = [{"role": "system", "content": self.system}] if self.system else []
        for turn, answer in zip(self.turns, answers, strict=False):
            messages += [{"role": "user", "content": turn}, {"role": "assistant", "content": answer}]
        messages.append({"role": "user", "content": self.turns[len(answers)]})
        if not raw and tokenizer.template not in (None, PLAIN_TEMPLATE):
            return tokenizer.encode(
                (tokenizer.template or PLAIN_TEMPLATE).render(messages), add_special_tokens=False
            )
        if raw or (not self.system and len(self.turns) == 1):
            return tokenizer.encode("\n".join(message["content"] for message in messages))
        return tokenizer.encode(PLAIN_TEMPLATE.render(messages))

    def to_json(self) -> dict[str, Any]:
        """A line of a prompt file that reads back as this item."""
        text = {"turns": self.turns} if self.turns else {"prompt": self.token_ids}
        sampling = {
            name: value
            for name, value in asdict(self.params).items()
            if value != getattr(DEFAULT_PARAMS, name)
        }
        rest = {
            "system": self.system,
            "arrival_s": self.arrival_s,
            "priority": self.priority,
            "sampling": sampling,
        }
        return {**text, **{name: value for name, value in rest.items() if value}}


@dataclass(frozen=True)
class Workload:
    name: str
    items: list[Item]
    description: str = ""
    pool_share: float | None = (
        None  # its default pool, as a share of what its requests would take with no sharing
    )
    interactive: bool = False  # it waits for requests from the commands file until told to finish
    notes: list[str] = field(default_factory=list)

    @property
    def num_requests(self) -> int:
        return sum(item.num_requests for item in self.items)

    def first(self, limit: int) -> "Workload":
        items = []
        for item in self.items:
            if limit > 0:
                items.append(replace(item, turns=item.turns[:limit]))
            limit -= item.num_requests
        return replace(self, items=items)

    def with_params(self, **changes: Any) -> "Workload":
        return replace(
            self, items=[replace(item, params=replace(item.params, **changes)) for item in self.items]
        )

    def to_jsonl(self) -> str:
        return "".join(json.dumps(item.to_json()) + "\n" for item in self.items)

    def default_pool(self, tokenizer: Tokenizer | None, groups: LayerGroups) -> int | None:
        """In blocks. It follows from the tokens, so that it suits any model and block size."""
        if self.interactive:
            return groups.peak_blocks(INTERACTIVE_POOL_TOKENS, groups.block_size)
        if self.pool_share is None:
            return None
        needs = []
        for item in self.items:
            prompt = len(item.prompt(tokenizer, [""] * (item.num_requests - 1)))
            # An answer that is decoded and encoded again can grow: a stray byte comes back as three.
            length = prompt + (item.params.max_tokens or 0) * (3 * item.num_requests - 2)
            needs.append(groups.peak_blocks(length, groups.block_size) * item.params.num_seqs)
        return max(*needs, math.ceil(self.pool_share * sum(needs)))
