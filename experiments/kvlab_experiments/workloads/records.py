"""From the text of a JSON, JSON Lines or CSV file to its records, each with its place in the file."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Any

from kvlab import KvlabError

Records = Iterator[tuple[str, Any]]

MAX_TITLE_ROWS = 20  # above a header
_END = "\uffff"  # a code that is no character
_SPACE = re.compile(r"[\s\ufeff]*")


def column_name(text: str) -> str:
    """`Max Tokens` and `max-tokens` both read as max_tokens."""
    return re.sub(r"[\s_-]+", "_", text.strip().strip("\ufeff").lower())


def starts_as_json(text: str) -> bool:
    return re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text) is not None


def json_records(text: str) -> Records:
    """Values one after another, however they are indented. A list gives its elements."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            where, cause = getattr(error, "lineno", line), getattr(error, "msg", error)
            raise KvlabError(f"line {where}: this is not valid JSON ({cause}).") from None
        if isinstance(value, list):
            yield from ((f"entry {index}", element) for index, element in enumerate(value, 1))
        else:
            yield f"line {line}", value
        line += text.count("\n", start, position)


def without_fence(text: str) -> str:
    """Text copied from a chat or a README often comes inside ``` lines. Line numbers stay as they were."""
    first, last = text.lstrip().partition("\n")[0], text.rstrip().rpartition("\n")[2]
    if re.fullmatch(r"```\w*", first) and last == "```" and text.count("```") == 2:
        return text.replace(first, "", 1).rstrip().removesuffix(last)
    return text


def reads_as_sentence(line: str) -> bool:
    return re.search(r"\w \w+ \w", line[:10_000]) is not None


def csv_records(text: str, wanted: Collection[str]) -> Records | None:
    """The rows under the header that names a wanted column, or None if there is no such header."""
    lines = io.StringIO(text)
    headers = [
        (number, delimiter, names)
        for number, line in enumerate(islice(lines, MAX_TITLE_ROWS), 1)
        for delimiter in ",;\t|"
        if set(names := _names(line, delimiter)) & set(wanted)
    ]
    if not headers:
        return None
    # A title may be the very word that is wanted, so a later header with more columns goes before it.
    wide = (h for h in headers if sum(map(bool, h[2])) > 1 and (h is headers[0] or not _has_sentence(h[2])))
    number, delimiter, names = next(wide, headers[0])
    lines.seek(0)
    # With one column, a comma is part of the text.
    return _rows(islice(lines, number, None), delimiter if len(names) > 1 else "\0", names, number)


def _has_sentence(names: list[str]) -> bool:
    return any(reads_as_sentence(name.replace("_", " ")) for name in names)


def _names(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [column_name(cell) for cell in cells]


def _rows(lines: Iterator[str], delimiter: str, header: list[str], header_line: int) -> Records:
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise KvlabError(f"line {header_line}: there are two columns named {repeated[0]}.")
    csv.field_size_limit(2**30)
    # The reader would let an unclosed quote swallow the rest of the file. Then it takes this line too.
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    first_line = header_line + 1
    for row in reader:
        place, first_line = f"line {first_line}", header_line + reader.line_num + 1
        cells = [cell.strip() for cell in row]
        if cells == [_END]:
            return
        if cells and cells[-1].endswith(_END):
            raise KvlabError(f"{place}: a quote is opened and never closed.")
        if any(cells[len(header) :]):
            raise KvlabError(
                f"{place}: there are more cells than columns. Quote text that has {delimiter!r}."
            )
        if any(cells) and [column_name(cell) for cell in cells] != header:
            yield place, {name: cell for name, cell in zip(header, cells, strict=False) if cell}
