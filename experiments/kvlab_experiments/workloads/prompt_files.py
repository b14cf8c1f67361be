"""A file of the user's own prompts: plain text, CSV, JSON or JSON Lines. The content tells which."""

import re
import unicodedata
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kvlab import KvlabError, SamplingParams
from kvlab.checks import check_integer, check_number
from kvlab_experiments.text_files import read_text
from kvlab_experiments.workloads.records import (
    Records,
    column_name,
    csv_records,
    json_records,
    reads_as_sentence,
    starts_as_json,
    without_fence,
)
from kvlab_experiments.workloads.workload import DEFAULT_PARAMS, Item, Workload

MAX_ARRIVAL_S = 30 * 86_400
_TOTALS = ("total", "totals", "grand total", "sum")
_PROMPT_COLUMNS = ("prompt", "prompts")


def read_prompt_file(name: str) -> Workload:
    text = without_fence(read_text(name))
    try:
        kind, records = _detect(text, Path(name).suffix.lower())
        items = [_item(place, record) for place, record in records]
    except KvlabError as error:
        raise KvlabError(f"{name}, {error}") from None
    if not items:
        raise KvlabError(f"{name} has no prompts.")
    return Workload(
        Path(name).name, items, notes=[f"Read {len(items):,} prompts from {Path(name).name}, as {kind}."]
    )


def _detect(text: str, suffix: str) -> tuple[str, Records]:
    if starts_as_json(text) or suffix in (".json", ".jsonl", ".ndjson"):
        return "JSON", json_records(text)
    table = suffix in (".csv", ".tsv")
    first_line = text.lstrip().partition("\n")[0]
    # In a text file, only the first line can be a header, and only if it does not read as a sentence.
    headed = table or (not reads_as_sentence(first_line) and csv_records(first_line, _PROMPT_COLUMNS))
    if headed and (records := csv_records(text, _PROMPT_COLUMNS)):
        return "CSV", records
    if table and first_line:
        raise KvlabError(f"line 1: no column is named prompt. The file starts with {first_line[:80]!r}.")
    lines = enumerate(text.split("\n"), 1)
    return "text with a prompt a line", (
        (f"line {number}", line.strip()) for number, line in lines if line.strip()
    )


def _item(place: str, record: Any) -> Item:
    try:
        return parse_item(record if isinstance(record, dict) else {"prompt": record})
    except KvlabError as error:
        raise KvlabError(f"{place}: {error}") from None


def parse_item(given: dict[str, Any]) -> Item:
    record = {column_name(name): value for name, value in given.items() if value is not None}
    prompt = next((record[name] for name in ("turns", *_PROMPT_COLUMNS) if name in record), None)
    if prompt is None:
        raise KvlabError(f"there is no prompt, only {', '.join(record)[:200] or 'an empty record'}.")
    parts = tuple(prompt) if isinstance(prompt, list) else (prompt,)
    is_text = all(isinstance(part, str) for part in parts)
    if not parts or (is_text and not all(part.strip() for part in parts)):
        raise KvlabError("the prompt is empty.")
    if not is_text and not (isinstance(prompt, list) and all(type(part) is int for part in parts)):
        raise KvlabError(f"a prompt is text or a list of token ids, not {str(prompt)[:80]}.")

    if str(prompt).lower().strip(" :") in _TOTALS and record.keys() & {"max_tokens", "arrival_s"}:
        raise KvlabError(
            f"{prompt!r} looks like a spreadsheet's row of totals, not a prompt. Remove the row."
        )

    system, sampling = record.get("system"), record.get("sampling", {})
    if not isinstance(system, str | None) or not isinstance(sampling, dict):
        raise KvlabError("system must be text, and sampling an object of sampling parameters.")
    if "max_tokens" in record:
        sampling = {**sampling, "max_tokens": _number(record, "max_tokens")}
    return Item(
        turns=parts if is_text else (),
        token_ids=() if is_text else parts,
        system=system,
        arrival_s=check_number("arrival_s", _number(record, "arrival_s"), 0, MAX_ARRIVAL_S),
        priority=check_integer("priority", _number(record, "priority"), -(2**31), 2**31),
        params=SamplingParams(**{**asdict(DEFAULT_PARAMS), **sampling}) if sampling else DEFAULT_PARAMS,
    )


def _number(record: dict[str, Any], name: str) -> Any:
    """A number as people type it. What is none is returned as it is, for the caller's check to name."""
    value = record.get(name, 0)
    if isinstance(value, str):
        text = re.sub(r"[\s_']|s$", "", unicodedata.normalize("NFKC", value)).replace("\u2212", "-")
        if re.fullmatch(r"[1-9][0-9]{0,2}([.,][0-9]{3})+", text):
            if name != "arrival_s":  # a count, so the marks can only separate thousands
                text = re.sub("[.,]", "", text)
            elif "," in text:
                raise KvlabError(f"{name} is {value!r}, which can be read in two ways. Write 1500 or 1.5.")
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            return value
    return int(value) if isinstance(value, float) and value.is_integer() else value
