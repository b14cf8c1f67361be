"""Files that one process writes while another reads them."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MAX_LINE_BYTES = 256 * 2**20  # a longer one comes in parts, which make no sense


def replace_file(path: Path, data: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(data)
        for _ in range(20):
            with suppress(PermissionError):  # Windows refuses while a reader has the file open
                draft.replace(path)
                return
            time.sleep(0.05)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class LineFollower:
    """Reads a file that another process appends to. A line that is still being written waits its turn."""

    def __init__(self, path: Path) -> None:
        self._path, self.offset = path, 0

    def new_lines(self) -> Iterator[tuple[int, bytes]]:
        """Each with its offset in the file."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self.offset)
            while (line := file.readline(MAX_LINE_BYTES)).endswith(b"\n") or len(line) == MAX_LINE_BYTES:
                self.offset += len(line)
                yield self.offset - len(line), line
