"""Reading a CSV file that another process still appends to."""

import io
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from kvlab import KvlabError

CHUNK_BYTES = 2**22


class TableFollower:
    """A row's label is its number in the file, from 0."""

    def __init__(
        self, path: Path, columns: Sequence[str], texts: Collection[str] = (), most_rows: int | None = None
    ) -> None:
        """Columns hold numbers, but for `texts`. With `most_rows`, only so many of the latest are kept."""
        self._path, self._most_rows = path, most_rows
        self._types = {name: str if name in texts else float for name in columns}
        self._table, self._header = pd.DataFrame(columns=list(columns)), b""
        self._offset = self._num_rows = 0

    @property
    def is_whole(self) -> bool:
        return len(self._table) == self._num_rows

    def read(self) -> pd.DataFrame:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            data = b""
            while chunk := file.read(max(CHUNK_BYTES, len(data)) if self._most_rows else -1):
                data += chunk
                if end := _end_of_whole_rows(data):
                    self._add(data[:end])
                    data = data[end:]
        return self._table

    def _add(self, data: bytes) -> None:
        new = self._parse(self._header + data)
        new.index = pd.RangeIndex(self._num_rows, self._num_rows + len(new))
        table = new if self._table.empty else pd.concat([self._table, new])
        self._table = table.tail(self._most_rows) if self._most_rows else table
        self._header = self._header or data[: data.index(b"\n") + 1]
        self._offset += len(data)
        self._num_rows += len(new)

    def _parse(self, data: bytes) -> pd.DataFrame:
        try:
            options = {"dtype": self._types, "keep_default_na": False, "na_values": [""]}
            table: pd.DataFrame = pd.read_csv(io.BytesIO(data), **options)[list(self._types)]  # type: ignore[call-overload]
            if not isinstance(table.index, pd.RangeIndex):
                raise ValueError("a row is longer than the header")
            numbers = table.select_dtypes(float).to_numpy()
            # Only a table with text, that of requests, has cells that may be empty.
            if np.isinf(numbers).any() or (numbers.shape == table.shape and np.isnan(numbers).any()):
                raise ValueError("a number is missing")
        except (ValueError, KeyError) as error:
            raise KvlabError(
                f"{self._path} is not as kvlab wrote it ({error}). Was it saved again by another program?"
            ) from error
        return table


def _end_of_whole_rows(data: bytes) -> int:
    """After the last newline that is not inside quotes. What follows is half written."""
    end, quotes = len(data), data.count(b'"')
    while (newline := data.rfind(b"\n", 0, end)) >= 0:
        quotes -= data.count(b'"', newline, end)
        if quotes % 2 == 0:
            return newline + 1
        end = newline
    return 0
