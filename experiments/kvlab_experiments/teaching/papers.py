"""A file of answers, or a key: whose it is, and what it says for each question."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from kvlab import KvlabError
from kvlab_experiments.teaching.documents import read_document

MAX_LINE = 2000  # characters
_ANSWER = re.compile(
    r"""[\s*>\-"`|]*                        # the marks of a list, a quote or a table
    (?:q|question|problem)?\s*
    (?P<number>[0-9]{1,2})[\s.\-]?
    \(?(?P<letter>[a-z])(?![a-z])[)*"]*\s*  # as in 1a, 1.a or 1(a)
    (?:[:=.,;|]|-\s|\u2013)?
    (?P<answer>.*)""",
    re.IGNORECASE | re.VERBOSE,
)
_FIELD = re.compile(r"\W*(?P<field>sheet|name)\W*?[:=,;\t](?P<value>.*)", re.IGNORECASE)
_GOES_ON = re.compile(r"[=≈~→⇒]|->|(?:so|thus|hence|therefore)\b", re.IGNORECASE)
_STUDENT = re.compile(r"student[\W_]*([0-9]{1,4})", re.IGNORECASE)


@dataclass
class Paper:
    student: str | None = None
    name: str = ""
    answers: dict[str, str] = field(default_factory=dict)  # by label, such as 3b
    notes: list[str] = field(default_factory=list)  # for whoever marks it

    def set_student(self, student: str) -> None:
        if self.student not in (None, student):
            self.notes.append(f"Its name says {self.student}, but it is marked as the sheet that it names.")
        self.student = student

    def set_answer(self, label: str, answer: str) -> None:
        earlier = self.answers.get(label, "")
        if answer and earlier and answer != earlier:
            self.notes.append(f"{label} is answered twice, and the last counts.")
        self.answers[label] = answer or earlier

    def continue_answer(self, label: str, line: str) -> None:
        """A line below a label: its answer, or the result of its working."""
        if not self.answers[label] or _GOES_ON.match(line):
            self.answers[label] = f"{self.answers[label]} {line}".strip()[-MAX_LINE:]
        elif line[0].isdigit() and (note := f"Only the first line of {label} was read.") not in self.notes:
            self.notes.append(note)


def read_paper(path: Path) -> Paper:
    paper = Paper(_student_in(f"{path.parent.name}/{path.name}"))
    try:
        text = unicodedata.normalize("NFKC", read_document(path))
    except KvlabError as error:
        paper.notes.append(f"It cannot be read: {error}")
        return paper
    open_label = None  # the latest, whose answer may go on in the lines below
    for line in text.splitlines():
        line = line.strip()[:MAX_LINE]
        if line.lstrip('"').startswith(("#", "```")):
            open_label = None
        elif match := _FIELD.match(line):
            if match["field"].lower() == "name":
                paper.name = match["value"].strip(' ",;')
            elif student := _student_in(match["value"]):
                paper.set_student(student)
        elif match := _ANSWER.match(line):
            open_label = f"{int(match['number'])}{match['letter'].lower()}"
            paper.set_answer(open_label, match["answer"].strip(' \t"*`_|;'))
        elif line and open_label:
            paper.continue_answer(open_label, line)
    if not paper.answers:
        paper.notes.append("It has no line such as `1a: 12`.")
    return paper


def _student_in(text: str) -> str | None:
    found = _STUDENT.findall(text)
    return f"student-{int(found[-1]):03}" if found else None
