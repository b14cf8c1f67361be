"""How much of an answer is right, however it was typed."""

import re
import unicodedata
from typing import Any

from kvlab_experiments.workloads.values import count

_SPACED = r"[0-9]{1,3}(?:[ '_][0-9]{3})+(?![0-9])"
_NUMBER = re.compile(_SPACED + r"|[0-9]*[.,]?[0-9]+(?:[.,][0-9]+)*(?:e\+?[0-9]+)?")
_SMALL = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]
_NOTHING = r"\b(none|nothing|empty|no blocks?|no tokens?)\b|\[\s*\]"


def as_key(value: Any) -> str:
    """A key's form tells its kind: [1, 2] is a list, 0.73 is good to its last place, and 12 is exact."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def credit(typed: str, key: str) -> float:
    """From 0 to 1. A list earns the share of its places that are right."""
    text = unicodedata.normalize("NFKC", typed).lower().strip()
    if text == key.lower():
        return 1.0
    # Working may come before an answer, and a remark after it.
    text = re.split(r"#|\bbecause\b|\bsince\b|(?<=\S)\s+\(", text)[0]
    text = re.split(r"=|≈|:", text)[-1][:10_000]
    if key.startswith("["):
        return _list_credit(text, [int(number) for number in re.findall("[0-9]+", key)])
    if re.fullmatch(r"[0-9.]+", key):
        return float(_is_number(text, key))
    word = re.sub(r"[\W_]+", " ", text).strip()
    return float({"y": "yes", "true": "yes", "n": "no", "false": "no"}.get(word, word) == key.lower())


def _is_number(text: str, key: str) -> bool:
    found = _NUMBER.findall(text) or [
        str(_SMALL.index(word)) for word in re.findall("[a-z]+", text) if word in _SMALL
    ]
    found = found or ["0"] * bool(re.search(_NOTHING, text))
    if len(found) != 1 or re.search("[-\u2212][0-9]", text):  # "12 or 13" is no answer
        return False
    if "." not in key:
        return bool(count(found[0]) == int(key))
    try:
        return abs(float(found[0].replace(",", ".")) - float(key)) < 0.0101
    except ValueError:
        return False


def _list_credit(text: str, key: list[int]) -> float:
    given: list[int] = []
    for first, last in re.findall(r"([0-9]{1,9})(?:\s*(?:\.\.+|to|-(?!>))\s*([0-9]{1,9}))?", text):
        given += range(int(first), min(int(last or first), int(first) + 1000) + 1) or [int(first), int(last)]
    if not key:
        return float(not given and bool(re.search(_NOTHING, text)))
    return sum(a == b for a, b in zip(given, key, strict=False)) / max(len(given), len(key))
