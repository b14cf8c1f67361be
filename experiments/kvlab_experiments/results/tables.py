"""CSV files whose rows are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kvlab import KvlabError

if TYPE_CHECKING:
    import pandas as pd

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
        self._columns, self._file = columns, path.open("wb")
        self._write(encode([columns]))

    def write(self, row: Row) -> None:
        self.write_many([map(row.get, self._columns)])

    def write_many(self, rows: Iterable[Iterable[Any]]) -> None:
        """Each has its values in the order of the columns."""
        self._write(encode(map(cell, row) for row in rows))

    def write_lines(self, text: str) -> None:
        self._write(text.encode())

    def _write(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()  # which raises on a full disk, where an unbuffered write would just be short

    def close(self) -> None:
        self._file.close()


def to_csv(table: "pd.DataFrame") -> bytes:
    rows = table.astype(object).where(table.notna(), None).itertuples(index=False)
    return encode([table.columns, *(map(cell, row) for row in rows)])


def read_table(path: Path, needed: Sequence[str], **options: Any) -> "pd.DataFrame":
    import pandas as pd  # slow to import, and most commands do without

    try:
        table: pd.DataFrame = pd.read_csv(path, **options)
        table[list(needed)]
    except (OSError, ValueError, KeyError) as error:
        raise KvlabError(f"{path} is not as kvlab wrote it ({error}).") from error
    return table
