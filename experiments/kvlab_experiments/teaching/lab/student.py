"""Calls into a student's code, and says in words how it failed."""

import io
import sys
import traceback
from collections.abc import Callable
from typing import Any

MOST_LINES = 50_000  # of the student's code, in one call
MOST_PRINTED_LINES, MOST_PRINTED_CHARACTERS = 40, 4000


class Broken(Exception):
    """A rule, in words."""


class NoReuse(Broken):
    """A hit was due, and add found nothing at all."""


class NotWritten(Exception):
    """The student has not come to this part yet."""


class _Endless(BaseException):
    """No Exception, so that the student's own `except Exception` lets it through."""


class Printed(io.TextIOBase):
    """Stands in for stdout, and keeps only the end of what is written."""

    def __init__(self) -> None:
        self._text, self._cut = "", False

    def write(self, text: str) -> int:
        self._cut |= len(self._text) + len(text) > MOST_PRINTED_CHARACTERS
        self._text = (self._text + text)[-MOST_PRINTED_CHARACTERS:]
        return len(text)

    def lines(self) -> list[str]:
        lines = self._text.expandtabs().splitlines()
        shown = ["".join(c if c.isprintable() else "?" for c in line) for line in lines[-MOST_PRINTED_LINES:]]
        return ["...", *shown] if self._cut or len(shown) < len(lines) else shown


def guarded(file: str, call: Callable[[], Any], most_lines: int = MOST_LINES) -> Any:
    """Call a student's code. Its lines are counted, so that a loop with no end fails at once and alike."""
    lines = 0

    def trace(frame: Any, event: str, _: Any) -> Any:
        nonlocal lines
        if event == "line":
            lines += 1
        if lines > most_lines:
            raise _Endless
        return trace if frame.f_code.co_filename == file else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        return call()
    except NotImplementedError:
        raise NotWritten from None
    except _Endless as error:
        raise Broken(
            f"Time-out{_where(error, file)}: {most_lines:,} lines ran with no result. Is that loop endless?"
        ) from None
    except (Exception, SystemExit) as error:
        raise Broken(f"Your code raised {type(error).__name__}{_where(error, file)}: {error}") from None
    finally:
        sys.settrace(earlier)


def _where(error: BaseException, file: str) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" at line {lines[-1]}" if lines else ""
