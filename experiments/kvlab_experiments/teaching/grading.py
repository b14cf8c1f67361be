"""Marks a folder of answers against the keys."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kvlab import KvlabError
from kvlab_experiments.results.tables import Row
from kvlab_experiments.teaching.marking import Mark, mark
from kvlab_experiments.teaching.papers import Paper, read_paper

Key = dict[str, str]  # the right answer for each label
MOST_QUOTED = 60  # characters of an answer
_LITTER = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")


def grade(folder: Path, keys_folder: Path) -> Iterator[Row]:
    """A row for each file, and each student who has none. One that cannot be read scores 0, with a note."""
    keys = _read_keys(keys_folder)
    labels = list(dict.fromkeys(label for key in keys.values() for label in key))
    papers = [(str(path.relative_to(folder)), read_paper(path)) for path in _files(folder)]
    num_files = Counter(paper.student for _, paper in papers)
    for student in keys.keys() - num_files.keys():
        papers.append(("", Paper(student, notes=["There is no file."])))
    papers.sort(key=lambda pair: (pair[1].student or "~", pair[0]))  # nobody's files go last
    for file, paper in papers:
        key = keys.get(paper.student or "", {})
        marks = {label: mark(paper.answers.get(label, ""), key[label]) for label in key}
        points = {label: round(own.credit, 2) for label, own in marks.items()}
        doubts = [*_doubts(paper, key, num_files[paper.student]), *_not_understood(paper, marks)]
        yield {
            "student": paper.student or file,
            "score": round(sum(points.values()), 2),
            "max_score": len(key),
            "name": paper.name,
            "file": file,
            "note": " ".join([*paper.notes, *doubts]),
            **{label: points.get(label) for label in labels},
        }


def _read_keys(folder: Path) -> dict[str, Key]:
    if (folder / "keys").is_dir():
        folder = folder / "keys"
    keys = {paper.student: paper.answers for paper in map(read_paper, _files(folder)) if paper.student}
    if not keys or not all(key and all(key.values()) for key in keys.values()):
        raise KvlabError(f"{folder} does not hold filled-in keys. Name the keys folder of kvlab exercises.")
    return keys


def _doubts(paper: Paper, key: Key, num_files: int) -> Iterator[str]:
    if not key:
        yield "It matches no key. Give it a line such as `sheet: student-001`."
        return
    if num_files > 1:
        yield f"This student has {num_files} files."
    if strays := [label for label in paper.answers if label not in key]:
        yield f"There is no question {', '.join(strays)}."


def _not_understood(paper: Paper, marks: dict[str, Mark]) -> Iterator[str]:
    for label, own in marks.items():
        if not own.understood:
            yield f"{label} was not understood: `{paper.answers[label][:MOST_QUOTED]}`."


def _files(folder: Path) -> list[Path]:
    def is_litter(path: Path) -> bool:
        return any(part.startswith(_LITTER) for part in path.relative_to(folder).parts)

    if not folder.is_dir():
        raise KvlabError(f"{folder} is not a folder.")
    return sorted(path for path in folder.rglob("*") if path.is_file() and not is_litter(path))
