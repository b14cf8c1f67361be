"""Text files as people really save them."""

import codecs
import sys
from pathlib import Path

from kvlab import KvlabError

MAX_FILE_BYTES = 256 * 2**20

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def read_text(name: str | Path) -> str:
    """A file's text with plain newlines. The name - stands for standard input."""
    try:
        if str(name) == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with Path(name).expanduser().open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise KvlabError(f"{name} cannot be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise KvlabError(f"{name} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
    return decode(data, str(name)).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def decode(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, or else Windows-1252, which is what spreadsheets on Windows write."""
    encodings = [encoding for mark, encoding in _MARKS if data.startswith(mark)][:1] or ["utf-8", "cp1252"]
    if len(encodings) > 1 and data[:2].count(0) == 1:  # UTF-16 with no mark
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings:
        try:
            if "\0" not in (text := data.decode(encoding)):
                return text
        except UnicodeDecodeError:
            continue
    raise KvlabError(f"{name} is not a text file. Save it as text or CSV, in UTF-8.")
