"""Marks a folder of answers against the keys."""

import html
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kvlab import KvlabError
from kvlab_experiments.results.tables import Row
from kvlab_experiments.teaching.marking import credit
from kvlab_experiments.text_files import read_text

MAX_BYTES = 2**20
_LABEL = re.compile(
    r"[\s*>\-\"`|]*(?:q|question|problem)?\s*([0-9]{1,2})[\s.\-]?\(?([a-z])(?![a-z])[)*\"]*\s*(?:[:=.,;|]|-\s|\u2013)?(.*)",
    re.I,
)
_FIELD = re.compile(r"\W*(sheet|name)\W*?[:=,;\t](.*)", re.I)
_STUDENT = re.compile(r"student[\W_]*([0-9]{1,4})", re.I)


@dataclass
class Paper:
    student: str | None = None
    name: str = ""
    answers: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def grade(folder: Path, keys_folder: Path) -> Iterator[Row]:
    """A row for each file, and each student who has none. One that cannot be read scores 0, with a note."""
    keys_folder = keys_folder / "keys" if (keys_folder / "keys").is_dir() else keys_folder
    keys = {str(key.student): key.answers for key in map(read_paper, _files(keys_folder)) if key.student}
    if not keys or not all(key and all(key.values()) for key in keys.values()):
        raise KvlabError(
            f"{keys_folder} does not hold filled-in keys. Name the keys folder of kvlab exercises."
        )
    papers = [(str(path.relative_to(folder)), read_paper(path)) for path in _files(folder)]
    counts = Counter(paper.student for _, paper in papers)
    papers += [("", Paper(student, notes=["There is no file."])) for student in keys if student not in counts]
    labels = list(dict.fromkeys(label for key in keys.values() for label in key))
    for file, paper in sorted(papers, key=lambda pair: (pair[1].student or "~", pair[0])):
        key = keys.get(paper.student or "", {})
        if not key:
            paper.notes.append("It matches no key. Give it a line such as `sheet: student-001`.")
        elif counts[paper.student] > 1:
            paper.notes.append(f"This student has {counts[paper.student]} files.")
        if key and (strays := [label for label in paper.answers if label not in key]):
            paper.notes.append(f"There is no question {', '.join(strays)}.")
        marks = {label: round(credit(paper.answers.get(label, ""), own), 2) for label, own in key.items()}
        totals = {
            "student": paper.student or file,
            "score": round(sum(marks.values()), 2),
            "max_score": len(key),
        }
        yield (
            totals
            | {"name": paper.name, "file": file, "note": " ".join(paper.notes)}
            | {x: marks.get(x) for x in labels}
        )


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise KvlabError(f"{folder} is not a folder.")
    litter = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path for path in files if not any(part.startswith(litter) for part in path.relative_to(folder).parts)
    )


def read_paper(path: Path) -> Paper:
    paper, open_label = Paper(_student(f"{path.parent.name}/{path.name}")), None
    try:
        lines = unicodedata.normalize("NFKC", _text(path)).splitlines()
    except (KvlabError, OSError, zipfile.BadZipFile, KeyError, RuntimeError) as error:
        paper.notes.append(f"It cannot be read: {error}")
        return paper
    for line in (line.strip()[:2000] for line in lines):
        if line.lstrip('"').startswith(("#", "```")):
            open_label = None
        elif match := _FIELD.match(line):
            if match[1].lower() == "name":
                paper.name = match[2].strip(' ",;')
            elif (student := _student(match[2])) and paper.student not in (None, student):
                paper.notes.append(
                    f"Its name says {paper.student}, but it is marked as the sheet that it names."
                )
            paper.student = (
                _student(match[2]) or paper.student if match[1].lower() == "sheet" else paper.student
            )
        elif match := _LABEL.match(line):
            label, answer = f"{int(match[1])}{match[2].lower()}", match[3].strip(' \t"*`_|;')
            if answer and paper.answers.get(label) not in (None, "", answer):
                paper.notes.append(f"{label} is answered twice, and the last counts.")
            paper.answers[label], open_label = (
                answer or paper.answers.get(label, ""),
                None if answer else label,
            )
        elif line and open_label:  # an answer on the line below its label
            paper.answers[open_label], open_label = line, None
    if not paper.answers:
        paper.notes.append("It has no line such as `1a: 12`.")
    return paper


def _student(text: str) -> str | None:
    found = _STUDENT.findall(text)
    return f"student-{int(found[-1]):03}" if found else None


def _text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise KvlabError("it is over 1 MiB.")
    if zipfile.is_zipfile(path):  # a Word document
        with zipfile.ZipFile(path) as archive, archive.open("word/document.xml") as file:
            markup = file.read(8 * MAX_BYTES).decode(errors="replace")
        return html.unescape(re.sub(r"<[^<>]*>", "", re.sub(r"</w:p>|<w:br/>", "\n", markup)))
    if (text := read_text(path)).startswith("{\\rtf"):
        text = re.sub(r"\\(?:par\b|line\b|\n)", "\r", text).replace("\n", "")
        return re.sub(r"\\'[0-9a-f]{2}|\\[a-z]+-?[0-9]* ?|[{}]", "", text)
    return text
