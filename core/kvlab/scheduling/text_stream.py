"""Tokens to text, a token at a time."""

from collections.abc import Callable
from dataclasses import dataclass

Decode = Callable[[list[int]], str]

_BROKEN = "\ufffd"  # what a decoder makes of part of a character
_CONTEXT = 4  # prompt tokens that a decoder may need, to place spaces


@dataclass
class TextStream:
    """Holds back part of a character, and whatever could turn out to be the start of a stop string."""

    decode: Decode | None
    stop: tuple[str, ...]
    context: list[int]  # the last tokens that became text
    pending: tuple[int, ...] = ()  # those after them, which end inside a character
    text: str = ""
    stopped: bool = False
    num_sent: int = 0

    @classmethod
    def after(cls, prompt: list[int], decode: Decode | None, stop: tuple[str, ...]) -> "TextStream":
        context = prompt[-_CONTEXT:]
        return cls(decode, stop, [] if decode and decode(context).endswith(_BROKEN) else context)

    def push(self, token_id: int) -> None:
        if not self.decode:
            return
        self.pending += (token_id,)
        new = self._pending_text()
        whole = new.rstrip(_BROKEN)
        if whole == new or self._find_stop(whole) is not None:
            self._accept(whole)

    def flush(self) -> None:
        """No token will follow."""
        if self.pending:
            self._accept(self._pending_text())

    def take(self, final: bool) -> str:
        """The text that is safe to show and has not been taken yet."""
        end = len(self.text) - (0 if final or not self.stop else self._possible_stop())
        new, self.num_sent = self.text[self.num_sent : end], end
        return new

    def _pending_text(self) -> str:
        assert self.decode
        return self.decode([*self.context, *self.pending])[len(self.decode(self.context)) :]

    def _accept(self, new: str) -> None:
        cut = self._find_stop(new)
        self.text = (self.text + new)[:cut]
        self.stopped = cut is not None
        self.context, self.pending = list(self.pending) if new else self.context, ()

    def _find_stop(self, new: str) -> int | None:
        """Where the earliest stop string would start if `new` were added. It cannot be in sent text."""
        unsent = self.text[self.num_sent :] + new
        return min((self.num_sent + unsent.index(stop) for stop in self.stop if stop in unsent), default=None)

    def _possible_stop(self) -> int:
        """The length of the longest end of the text that begins a stop string."""
        sizes = (
            size for stop in self.stop for size in range(1, len(stop)) if self.text.endswith(stop[:size])
        )
        return max(sizes, default=0)
