"""From logits to tokens. A token depends on its own row, seed and position, never on the batch."""

import torch
import xxhash
from torch import Tensor

from kvlab.errors import KvlabError
from kvlab.sampling_params import SamplingParams
from kvlab.scheduling.plan import Draw
from kvlab.scheduling.request import Token

GREEDY_BELOW = 1e-5  # dividing by a lower temperature could overflow


def uniform(seed: int, position: int) -> float:
    """A number in (0, 1] with no generator behind it, so that preemption and forks have no state to save."""
    return ((xxhash.xxh3_64_intdigest(f"{seed} {position}".encode()) >> 40) + 1) / 2**24


def sample(logits: Tensor, draws: list[Draw]) -> list[list[Token]]:
    """The tokens of each draw. Row i of the logits belongs to draw i."""
    logits = logits.float()
    rows = [row for row, draw in enumerate(draws) for _ in range(_count(draw, logits))]
    largest, ids = logits.max(dim=1)
    if not largest.isfinite().all():  # a token drawn from NaN would lie outside the vocabulary
        raise KvlabError(
            "The model's logits are not finite. If it runs in float16, try another dtype or cache type."
        )
    ids = ids[rows] if len(rows) > len(draws) else ids

    # For each way of sampling: the places in `ids` that it fills, their parameters and their random numbers.
    jobs: dict[bool, list[tuple[int, SamplingParams, float]]] = {False: [], True: []}
    place = 0
    for row, (_, request, seq, _) in enumerate(draws):
        params, count = request.params, _count(draws[row], logits)
        if params.beam_width > 1:
            ids[place : place + count] = logits[row].topk(count).indices
        elif params.temperature >= GREEDY_BELOW:
            numbers = (uniform(request.seed + seq.index + i, len(seq.logprobs)) for i in range(count))
            jobs[params.top_k > 0 or params.top_p < 1] += [
                (place + i, params, u) for i, u in enumerate(numbers)
            ]
        place += count
    for truncated, job in jobs.items():
        if job:
            places, params_list, uniforms = map(list, zip(*job, strict=True))
            ids[places] = _draw(logits[[rows[i] for i in places]], params_list, uniforms, truncated)

    logprobs = [0.0] * len(rows)
    if any(draw.request.params.logprobs or draw.request.params.beam_width > 1 for draw in draws):
        logprobs = logits.log_softmax(dim=1)[rows, ids].tolist()
    tokens: list[list[Token]] = [[] for _ in draws]
    for row, token_id, logprob in zip(rows, ids.tolist(), logprobs, strict=True):
        tokens[row].append(Token(token_id, logprob))
    return tokens


def _count(draw: Draw, logits: Tensor) -> int:
    """Samples may repeat a token, but a beam's candidates all differ."""
    return min(draw.num_tokens, logits.shape[1]) if draw.request.params.beam_width > 1 else draw.num_tokens


def _draw(logits: Tensor, params: list[SamplingParams], uniforms: list[float], truncated: bool) -> Tensor:
    """In each row, the first token at which the running sum of probabilities reaches the random number."""

    def column(values: list[float]) -> Tensor:
        return logits.new_tensor(values).unsqueeze(1)

    probs = (logits / column([p.temperature for p in params])).softmax(dim=1)
    if not truncated:
        running = probs.cumsum(dim=1)
        return torch.searchsorted(running, column(uniforms) * running[:, -1:]).squeeze(1)

    probs, order = probs.sort(dim=1, descending=True, stable=True)
    running, vocab = probs.cumsum(dim=1), logits.shape[1]
    # top_k comes first, and top_p is a share of what that kept. Each names the last token to keep.
    last = column([min(p.top_k, vocab) - 1 if p.top_k > 0 else vocab - 1 for p in params]).long()
    last = torch.searchsorted(running, column([p.top_p for p in params]) * running.gather(1, last))
    return order.gather(1, torch.searchsorted(running, column(uniforms) * running.gather(1, last))).squeeze(1)
