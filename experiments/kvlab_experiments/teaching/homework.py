"""Seeded problem sheets, blank answer files, and keys. problems.toml has the problems."""

import random
import re
from html import escape
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

from kvlab import KvlabError
from kvlab.errors import check_names
from kvlab_experiments.teaching.content import FORMAT_VERSION, Scope, mistakes_in, read_content
from kvlab_experiments.teaching.marking import as_key

MAX_STUDENTS = 5000
RULES = (
    "Positions and blocks count from 0. In a scenario, `add` starts a sequence and `1..5` is the tokens 1 "
    "to 5. A pool starts empty and hands out blocks in order. Only full blocks are cached, and a hit "
    "leaves at least one token to compute. `free` releases a table from its end. Empty blocks are taken "
    "first, and then the cached block that was released longest ago."
)
ANSWER_FORMAT = (
    "Give one number, in the unit that is asked for, or a list such as `4, 0, 7`, or `none`. "
    "Working may come first, as in `3 * 4 = 12`."
)
_STYLE = """body { font: 11pt/1.4 Georgia, serif; max-width: 45em; margin: 2em auto; }
section { break-inside: avoid; } h2 { font-size: 12pt; margin-bottom: 0; } li { margin: .6em 0; }
pre { border-left: 2px solid #999; padding-left: 1em; }"""


class Part(NamedTuple):
    label: str  # such as 3b
    question: str
    key: str
    working: str


class Problem(NamedTuple):
    title: str
    text: str
    scenario: str
    parts: list[Part]


def problem_kinds(lessons: list[str] | None = None) -> list[dict[str, Any]]:
    kinds = read_content(Path(__file__).with_name("problems.toml"))["problems"]
    check_names("lesson", lessons or (), [str(kind["lesson"]) for kind in kinds])
    return [kind for kind in kinds if not lessons or str(kind["lesson"]) in lessons]


def draw(kind: dict[str, Any], number: int, seed: int, student: int) -> Problem:
    """It does not depend on which other problems or students there are."""
    rng = random.Random(f"{seed} {student} {kind['title']}")
    scope = Scope(between=rng.randint, pick=rng.choice)
    with mistakes_in(kind["title"]):
        scenario = scope.set_up(kind)
        parts = [
            Part(
                f"{number}{letter}",
                scope.text(part["question"]),
                _key(scope.value(part["answer"]), part.get("any_order", False)),
                scope.text(part["working"]),
            )
            for letter, part in zip(ascii_lowercase, kind["parts"], strict=False)
        ]
        return Problem(kind["title"], scope.text(kind["text"]), scenario, parts)


def _key(answer: Any, any_order: bool) -> str:
    return as_key(set(answer) if any_order else answer)


def write_homework(out: Path, seed: int, students: int, lessons: list[str] | None = None) -> None:
    """It writes nothing if a file is there already and differs, as a student's answers would."""
    kinds, files = problem_kinds(lessons), {}
    for student in range(1, students + 1):
        name = f"student-{student:03}"
        problems = [draw(kind, number, seed, student) for number, kind in enumerate(kinds, 1)]
        files[out / "sheets" / f"{name}.html"] = _sheet(name, problems).encode()
        files[out / "answers" / f"{name}.txt"] = _form(name, problems, filled=False).encode()
        files[out / "keys" / f"{name}.txt"] = _form(name, problems, filled=True).encode()
    try:
        for path, content in files.items():
            if path.exists() and path.read_bytes() != content:
                raise KvlabError(
                    f"{path} is there already, with other content. Name another folder with --out."
                )
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise KvlabError(f"The homework cannot be written to {out}: {error.strerror}.") from error


def _sheet(name: str, problems: list[Problem]) -> str:
    sections = "".join(_section(number, problem) for number, problem in enumerate(problems, 1))
    return (
        f'<!doctype html>\n<meta charset="utf-8"><title>{name}</title><style>{_STYLE}</style>\n'
        f"<h1>Paged attention: {name}</h1>\n<p>Write your answers in {name}.txt. "
        f"{_prose(ANSWER_FORMAT)}</p>\n<p>{_prose(RULES)}</p>\n{sections}"
    )


def _section(number: int, problem: Problem) -> str:
    scenario = f"<pre>{escape(problem.scenario)}</pre>" if problem.scenario else ""
    questions = "".join(f"<li>{_prose(part.question)}</li>" for part in problem.parts)
    return (
        f"<section><h2>{number}. {escape(problem.title)}</h2><p>{_prose(problem.text)}</p>"
        f'{scenario}<ol type="a">{questions}</ol></section>\n'
    )


def _prose(text: str) -> str:
    return re.sub("`([^`]*)`", r"<code>\1</code>", escape(text))


def _form(name: str, problems: list[Problem], filled: bool) -> str:
    about = f"# kvlab homework, format {FORMAT_VERSION}. Answer after each colon, and keep the sheet line."
    lines = [about, f"# {ANSWER_FORMAT}", f"sheet: {name}", "name: ", ""]
    for problem in problems:
        for label, question, key, working in problem.parts:
            answer = [f"{label}: {key}", f"# Working: {working}"] if filled else [f"{label}: "]
            lines += [f"# {question}", *answer, ""]
    return "\n".join(lines)
