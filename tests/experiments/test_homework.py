"""Sheets, keys and marks."""

import io
import re
import shutil
import zipfile

import pandas as pd
import pytest

from kvlab import KvlabError
from kvlab_experiments.teaching.grading import grade
from kvlab_experiments.teaching.homework import draw, problem_kinds, write_homework
from kvlab_experiments.teaching.marking import credit
from support import run_kvlab


@pytest.fixture(scope="module")
def homework(tmp_path_factory):
    out = tmp_path_factory.mktemp("homework")
    assert run_kvlab("exercises", "--seed", 7, "--students", 12, "--out", out).returncode == 0
    return out


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text("utf-8") for path in folder.rglob("*.*")}


def test_keys_get_full_marks_and_blank_files_none(homework):
    for folder, score in ("keys", 22), ("answers", 0):
        marks = pd.read_csv(
            io.StringIO(run_kvlab("grade", homework / folder, "--keys", homework / "keys").stdout)
        )
        assert list(marks.columns[:3]) == ["student", "score", "max_score"] and marks.note.isna().all()
        assert (list(marks.score), set(marks.max_score)) == ([score] * 12, {22})


def test_a_seed_gives_the_same_sheets_which_differ_by_student_and_hold_no_answer(homework, tmp_path):
    for seed in 7, 8:
        write_homework(tmp_path / str(seed), seed, 12)
    files = contents(homework)
    assert contents(tmp_path / "7") == files != contents(tmp_path / "8")
    sheets = [re.sub(r"student-\d+", "", text) for name, text in files.items() if name.startswith("sheets")]
    assert len(set(sheets)) == 12 and not any(
        "Working" in own for own in sheets + list(contents(homework / "answers").values())
    )
    with pytest.raises(KvlabError, match="there already"):
        write_homework(tmp_path / "7", 8, 12)
    assert contents(tmp_path / "7") == files


def test_problems_are_chosen_by_lesson(tmp_path):
    assert run_kvlab("exercises", "--lessons", "3, 6-7", "--out", tmp_path).returncode == 0
    assert re.findall(r"<h2>(.*?)<", contents(tmp_path / "sheets")["student-001.html"]) == [
        "1. From a token to its slot",
        "2. Copy on write",
        "3. Prefix hits",
    ]
    assert run_kvlab("exercises", "--lessons", "12", "--out", tmp_path).returncode == 2


@pytest.mark.parametrize("kind", problem_kinds(), ids=lambda kind: kind["title"])
def test_every_draw_has_room_and_an_answer(kind):
    problems = [draw(kind, 1, 0, student) for student in range(60)]
    assert not any("No room" in part.working for own in problems for part in own.parts)
    assert all(re.fullmatch(r"[0-9.]+|\[[0-9, ]*\]", part.key) for own in problems for part in own.parts)
    assert len({own.parts[0].key for own in problems}) > 2


def test_two_kinds_of_key_agree_with_working_by_hand():
    for student in range(40):
        own = draw(problem_kinds(["7"])[0], 1, 0, student)
        size, n, same = map(
            int, re.search(r"size=(\d+)\nadd A 1..(\d+)\nadd B 1..(\d+)", own.scenario).groups()
        )
        assert [int(part.key) for part in own.parts] == [same // size * size, (n - 1) // size * size]
        own = draw(problem_kinds(["5"])[0], 1, 0, student)
        budget, running, prompt = map(int, re.findall(r"\d+", own.text))
        assert [int(part.key) for part in own.parts] == [budget - running, -(-prompt // (budget - running))]


@pytest.mark.parametrize(
    ("key", "right", "wrong"),
    [
        (
            "12",
            ["12 blocks", " 12.", "3*4 = 12", "12 (3 x 4)", "Twelve", "\uff11\uff12", "12,0"],
            ["", "13", "12 or 13", "-12", "1 2"],
        ),
        ("12288", ["12,288 KiB", "12.288", "12 288"], ["12,28"]),
        ("0", ["none", "0 tokens"], ["", "?"]),
        ("0.14", ["0,14", ".135", "e^-2 ≈ 0.14"], ["0.16", "14"]),
        (
            "[3, 4, 5]",
            ["3 4 5", "3,4,5", "3-5", "(3; 4; 5)", "blocks 3, 4 and 5", "3 -> 4 -> 5"],
            ["", "345"],
        ),
        ("[]", ["None", "[ ]", "no blocks"], ["", "0"]),
        ("the whole pool", ["The whole pool."], ["the pool"]),
    ],
)
def test_an_answer_counts_however_it_is_typed(key, right, wrong):
    assert {text: credit(text, key) for text in right + wrong} == dict.fromkeys(right, 1) | dict.fromkeys(
        wrong, 0
    )


def test_a_list_earns_partial_credit():
    assert [credit(text, "[1, 2, 3, 4]") for text in ("1 2 4 3", "1 2 3", "1 2 3 4 5")] == [0.5, 0.75, 0.8]


def test_files_as_students_hand_them_in(homework, tmp_path):
    keys = [re.sub(r"#.*\n", "", text) for _, text in sorted(contents(homework / "keys").items())]
    (tmp_path / "Ann's answers (1).TXT").write_bytes(
        keys[0].replace("\n", "\r\n").replace("name: ", "Name: =Zoë").encode("utf-16")
    )
    (tmp_path / "Student 2.md").write_text(
        re.sub(r"(\d+)([ab]): ", r"- **Q\1(\2)**\n", keys[1].partition("\n")[2])
    )
    (tmp_path / "c.csv").write_text(keys[2].replace(": ", ";").upper())
    with zipfile.ZipFile(tmp_path / "d.docx", "w") as word:
        word.writestr(
            "word/document.xml", "".join(f"<w:p><w:t>{line}</w:t></w:p>" for line in keys[3].split("\n"))
        )
    (tmp_path / "e.rtf").write_text("{\\rtf1\\ansi\\f0\\fs24 \\\n" + keys[4].replace("\n", "\\\n") + "}")
    (tmp_path / "student-006.pdf").write_bytes(b"%PDF\0\xff")
    (tmp_path / "student-007.txt").write_text(keys[6].split("3a")[0] + "99z: 1")
    (tmp_path / "stray.txt").write_text("1a: 3")
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    shutil.copy(tmp_path / "c.csv", tmp_path / "c again.csv")
    rows = pd.DataFrame(grade(tmp_path, homework))
    assert list(rows.score) == [22] * 6 + [0, 4] + [0] * 6 and rows.student.iloc[-1] == "stray.txt"
    for index, words in (
        (2, "has 2 files"),
        (6, "cannot be read"),
        (7, "no question 99z"),
        (8, "no file"),
        (13, "no key"),
    ):
        assert words in rows.note[index]
    assert "'=Zoë" in run_kvlab("grade", tmp_path, "--keys", homework / "keys", encoding="utf-8").stdout
    with pytest.raises(KvlabError, match="filled-in keys"):
        list(grade(tmp_path, homework / "answers"))


def test_a_damaged_word_file_costs_only_its_own_marks(homework, tmp_path):
    shutil.copy(homework / "keys" / "student-002.txt", tmp_path)
    damaged = tmp_path / "student-001.docx"
    with zipfile.ZipFile(damaged, "w", zipfile.ZIP_DEFLATED) as word:
        word.writestr("word/document.xml", "<w:p>1a: 12</w:p>")
    head, name, rest = damaged.read_bytes().partition(b"word/document.xml")
    damaged.write_bytes(head + name + b"\xff" + rest[1:])  # no compressed stream starts so
    first, second, *_ = grade(tmp_path, homework)
    assert (first["score"], second["score"]) == (0, 22) and "cannot be read" in first["note"]
