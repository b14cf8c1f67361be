"""One round of beam search. It scores and stops as transformers does with early_stopping=False."""

from kvlab.scheduling.request import Completion, Request, Token


def choose_beams(request: Request, max_length: int) -> list[tuple[Completion, Token]]:
    """The beams that go on, each as a parent and a token. None do if the search is over.

    A candidate that ends here joins `request.done`, which keeps the best `beam_width`.
    """
    width = request.params.beam_width
    candidates = [(beam, token) for beam in request.sequences for token in beam.candidates or ()]
    candidates.sort(key=lambda pair: -(pair[0].cumulative_logprob + pair[1].logprob))

    survivors: list[tuple[Completion, Token]] = []
    best_score = 0.0
    for rank, (beam, token) in enumerate(candidates[: request.num_draws(request.sequences[0])]):
        trial = beam.clone(beam.id)
        request.extend(trial, token, max_length)
        if not trial.finish_reason:
            best_score = best_score if survivors else request.score(trial)
            survivors.append((beam, token))
        elif rank < width:
            request.done.append(trial)
        if len(survivors) == width:
            break

    request.done = sorted(request.done, key=request.score, reverse=True)[:width]
    if len(request.done) == width and best_score <= request.score(request.done[-1]):
        return []
    return survivors
