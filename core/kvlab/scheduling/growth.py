"""What sampled tokens do to a request: its sequences grow, fork and end."""

from kvlab.blocks import BlockManager
from kvlab.events import Appended, Finished
from kvlab.outputs import Delta, FinishReason
from kvlab.scheduling.beam_search import choose_beams
from kvlab.scheduling.request import Completion, Request, Token


class Growth:
    def __init__(self, manager: BlockManager, max_length: int) -> None:
        self._manager, self._max_length = manager, max_length

    def take(self, request: Request, seq: Completion, tokens: list[Token]) -> list[Delta]:
        """Use the tokens that were drawn for a sequence."""
        if request.params.beam_width > 1:
            seq.candidates = tokens
            if all(beam.candidates is not None for beam in request.sequences):
                self._advance_beams(request)
            return []
        if len(tokens) == 1:
            return [self._append(request, seq, tokens[0])]
        # The prompt was computed once. Its samples part only now, and share all of its blocks.
        samples = [seq, *(self._fork(request, seq) for _ in tokens[1:])]
        return [self._append(request, sample, token) for sample, token in zip(samples, tokens, strict=True)]

    def branch(self, seq: Completion) -> None:
        """Make the forks that a resuming sequence has reached."""
        while seq.branches and seq.goal == seq.num_computed_tokens:
            self._manager.fork(seq, seq.branches.pop(0)[1])

    def end_all(self, request: Request, reason: FinishReason) -> None:
        request.sequences, request.parked = request.sequences + request.parked, []
        for seq in request.sequences.copy():
            seq.finish_reason = reason
            seq.stream.flush()
            self._end(request, seq)

    def _advance_beams(self, request: Request) -> None:
        survivors = choose_beams(request, self._max_length)
        parents = {parent for parent, _ in survivors}
        for beam in request.sequences.copy():
            beam.candidates = None
            if beam not in parents:
                self._end(request, beam)
        # A parent's best continuation is the parent itself, and the others are forks of it.
        beams: list[Completion] = []
        for parent, _ in survivors:
            beams.append(parent if parent in parents else self._fork(request, parent))
            parents.discard(parent)
        for beam, (_, token) in zip(beams, survivors, strict=True):
            self._append(request, beam, token)

    def _fork(self, request: Request, parent: Completion) -> Completion:
        request.num_forks += 1
        child = parent.clone(f"{request.id}#{request.num_forks}")
        child.index = request.num_forks
        self._manager.fork(parent, child)
        request.sequences.append(child)
        return child

    def _append(self, request: Request, seq: Completion, token: Token) -> Delta:
        request.extend(seq, token, self._max_length)
        text = seq.stream.take(final=seq.finish_reason is not None) if request.decode else ""
        if self._manager.events is not None:
            self._manager.emit(Appended(seq.id, [token.id], text))
        if seq.finish_reason:
            self._end(request, seq)
        return Delta(request.id, seq.index, token.id, text)

    def _end(self, request: Request, seq: Completion) -> None:
        self._manager.free(seq)
        self._manager.emit(Finished(seq.id, seq.finish_reason or "dropped"))
        request.sequences.remove(seq)
        if seq.finish_reason:
            request.done.append(seq)
