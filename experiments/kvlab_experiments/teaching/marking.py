"""How much of an answer is right, however it was typed."""

import re
import unicodedata
from typing import Any

from kvlab_experiments.workloads.values import count

_NUMBER = re.compile(
    r"[0-9]{1,3}(?:[ '_][0-9]{3})+(?![0-9])"  # as in 12 288
    r"|[0-9]*[.,]?[0-9]+(?:[.,][0-9]+)*(?:e\+?[0-9]+)?"  # as in 12,288 or .5 or 1e3
)
_NUMBER_OR_RANGE = re.compile(r"([0-9]{1,9})(?:\s*(?:\.\.+|to|-(?!>))\s*([0-9]{1,9}))?")
_NEGATIVE = re.compile("[-\u2212][0-9]")
_NOTHING = re.compile(r"\b(none|nothing|empty|no blocks?|no tokens?)\b|\[\s*\]")
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_SYNONYMS = {"y": "yes", "true": "yes", "n": "no", "false": "no"}
MAX_CHARACTERS, MAX_RANGE = 10_000, 1000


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
    answer = _bare_answer(text)
    if key.startswith("["):
        return _list_credit(answer, [int(number) for number in re.findall("[0-9]+", key)])
    if re.fullmatch(r"[0-9.]+", key):
        return float(_is_right_number(answer, key))
    words = re.sub(r"[\W_]+", " ", answer).strip()
    return float(_SYNONYMS.get(words, words) == key.lower())


def _bare_answer(text: str) -> str:
    """Working may come before an answer, and a remark after it."""
    without_remark = re.split(r"#|\bbecause\b|\bsince\b|(?<=\S)\s+\(", text)[0]
    return re.split(r"=|≈|:", without_remark)[-1][:MAX_CHARACTERS]


def _is_right_number(answer: str, key: str) -> bool:
    numbers = _numbers_in(answer)
    if len(numbers) != 1 or _NEGATIVE.search(answer):  # "12 or 13" is no answer
        return False
    if "." not in key:
        return bool(count(numbers[0]) == int(key))
    try:
        return abs(float(numbers[0].replace(",", ".")) - float(key)) < 0.0101
    except ValueError:
        return False


def _numbers_in(answer: str) -> list[str]:
    if in_digits := _NUMBER.findall(answer):
        return in_digits
    if in_words := [word for word in re.findall("[a-z]+", answer) if word in _NUMBER_WORDS]:
        return [str(_NUMBER_WORDS.index(word)) for word in in_words]
    return ["0"] if _NOTHING.search(answer) else []


def _list_credit(answer: str, key: list[int]) -> float:
    given = _list_in(answer)
    if not key:
        return 1.0 if not given and _NOTHING.search(answer) else 0.0
    return sum(a == b for a, b in zip(given, key, strict=False)) / max(len(given), len(key))


def _list_in(answer: str) -> list[int]:
    numbers: list[int] = []
    for match in _NUMBER_OR_RANGE.finditer(answer):
        first, last = int(match[1]), int(match[2] or match[1])
        if first <= last:
            numbers += range(first, min(last, first + MAX_RANGE) + 1)
        else:  # 5-3 is no range, but two numbers
            numbers += [first, last]
    return numbers
