"""CSV files: rows that are safe to open in a spreadsheet, and the one table that all runs append to."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from kvlab_experiments.results.folder import replace_file
from kvlab_experiments.text_files import read_text

Row = dict[str, Any]


def cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str):
        text = value.replace("\0", "\ufffd").encode(errors="replace").decode()  # pandas ends a cell at a NUL
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return round(value, 6) if isinstance(value, float) else value


def encode(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


class TableWriter:
    """Each row is written whole and at once, so the file can be read while it grows."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._columns, self._file = columns, path.open("wb", buffering=0)
        self._file.write(encode([columns]))

    def write(self, row: Row) -> None:
        self._file.write(encode([[cell(row.get(name)) for name in self._columns]]))

    def close(self) -> None:
        self._file.close()


def read_rows(path: Path) -> list[list[str]]:
    """A table's cells, also after a spreadsheet has saved it in its own way."""
    text = read_text(path) if path.exists() else ""
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    return [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if any(row)]


def append_row(path: Path, row: Row) -> None:
    """Add a row by column name. Columns that a user added stay, and those that the file lacks are added."""
    with FileLock(path.with_name(f".{path.name}.lock")):
        header, *rows = read_rows(path) or [[]]
        header += [""] * (max(map(len, rows), default=0) - len(header))
        header += [name for name in row if name not in header]
        padded = [old + [""] * (len(header) - len(old)) for old in rows]
        replace_file(path, encode([header, *padded, [cell(row.get(name)) for name in header]]))
