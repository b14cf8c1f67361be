"""From logits to tokens. A token depends on its own row, seed and position, never on the batch."""

from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from kvlab.errors import KvlabError
from kvlab.runner import choices
from kvlab.sampling_params import SamplingParams
from kvlab.scheduling.plan import Draw
from kvlab.scheduling.request import Token

GREEDY_BELOW = 1e-5  # dividing by a lower temperature could overflow
HOTTEST = 1e30  # a float32 can hold it
WAYS = GREEDY, PLAIN, TRUNCATED, BEAM = range(4)


class Pick(NamedTuple):
    """One choice, in the numbers that the device needs for it. A beam's yields all of its candidates."""

    row: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    uniform: float = 1.0


def uniform(seed: int, position: int) -> float:
    """A number in (0, 1] with no generator behind it, so that preemption and forks have no state to save."""
    return ((xxhash.xxh3_64_intdigest(f"{seed} {position}".encode()) >> 40) + 1) / 2**24


class Sampler:
    """One step's sampling: `picks` go up with the other inputs, `choose` runs, and `download` ends it.

    Row i of the logits belongs to draw i.
    """

    def __init__(self, draws: list[Draw], vocab_size: int) -> None:
        self._draws, self._logprobs, self._candidates = draws, False, 0
        self._by_way: list[list[Pick]] = [[] for _ in WAYS]
        for row, (_, request, seq, count) in enumerate(draws):
            params, way = request.params, _way(request.params)
            self._logprobs |= bool(params.logprobs) or way == BEAM
            if way == BEAM:
                self._by_way[way].append(Pick(row))
                self._candidates = max(self._candidates, min(count, vocab_size))
            elif way == GREEDY:
                self._by_way[way] += [Pick(row)] * count
            else:
                top_k = min(params.top_k, vocab_size) if params.top_k > 0 else vocab_size
                for i in range(count):
                    u = uniform(request.seed + seq.index + i, len(seq.logprobs))
                    self._by_way[way].append(
                        Pick(row, min(params.temperature, HOTTEST), top_k, params.top_p, u)
                    )
        self.picks = [pick for picks in self._by_way for pick in picks]

    def choose(self, logits: Tensor, picks: Tensor) -> None:
        """All on the device. `picks` is float32, and starts with a row for each of self.picks."""
        if not self.picks:
            return
        largest, likeliest = choices.likeliest(logits)
        parts = []
        for way, own in enumerate(picks[: len(self.picks)].split([len(own) for own in self._by_way])):
            if len(own):
                rows = own[:, 0].long()
                if way == GREEDY:
                    ids = likeliest[rows, None]
                elif way == BEAM:
                    ids = logits[rows].topk(self._candidates).indices
                else:
                    ids = _draw(logits[rows], own, truncated=way == TRUNCATED)
                parts.append(torch.stack([rows[:, None].expand_as(ids), ids]).flatten(1))
        rows, ids = torch.cat(parts, dim=1)
        if self._logprobs:
            logprobs = logits.log_softmax(dim=1, dtype=torch.float32)[rows, ids]
        else:
            logprobs = torch.zeros_like(ids, dtype=torch.float32)
        ids = ids.where(largest.isfinite()[rows], -1)
        self._chosen = torch.stack([rows.int(), ids.int(), logprobs.view(torch.int32)])

    def download(self) -> list[list[Token]]:
        """The tokens of each draw."""
        if not self.picks:
            return []
        rows, ids, logprobs = self._chosen.cpu().numpy()
        if ids.min() < 0:
            raise KvlabError(
                "The model's logits are not finite. If it runs in float16, try another dtype or cache type."
            )
        tokens: list[list[Token]] = [[] for _ in self._draws]
        for row, token_id, logprob in zip(
            rows.tolist(), ids.tolist(), logprobs.view(np.float32).tolist(), strict=True
        ):
            tokens[row].append(Token(token_id, logprob))
        return [own[: draw.num_tokens] for own, draw in zip(tokens, self._draws, strict=True)]


def _way(params: SamplingParams) -> int:
    if params.beam_width > 1:
        return BEAM
    if params.temperature < GREEDY_BELOW:
        return GREEDY
    return TRUNCATED if params.top_k > 0 or params.top_p < 1 else PLAIN


def _draw(logits: Tensor, picks: Tensor, truncated: bool) -> Tensor:
    _, temperature, top_k, top_p, uniforms = picks.split(1, dim=1)
    probs = (logits / temperature).softmax(dim=1)
    if truncated:
        return choices.draw_truncated(probs, top_k, top_p, uniforms)
    return choices.draw(probs, uniforms)
