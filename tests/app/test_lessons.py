"""The course and the sandbox. The dashboard fixture fails a test whose page asks anything of the network."""

import re
import tomllib
from itertools import product

import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from kvlab import KvlabError
from kvlab.events import BlockCached
from kvlab_experiments.teaching.lesson import Lesson, source_of
from support import ROOT, run_kvlab
from support.browser import press

FILES = sorted((ROOT / "app" / "kvlab_app" / "lessons").glob("*.toml"))
NO_NETWORK = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "HF_ENDPOINT"], "http://127.0.0.1:1")
OWN = """title = "Mine <b>"
[[slides]]
let = { n = 9 }
scenario_file = "mine.txt"
question = "How many blocks?"
answer = "len(s[1].tables.A)"
working = "{{ n }} tokens."
"""


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_lesson_asks_twice_has_an_input_and_source_and_types_no_number_into_its_text(file):
    lesson, slides = Lesson(file), []
    for index in range(len(lesson)):
        inputs = lesson.inputs(index)
        for values in product(*(own.options for own in inputs)):
            chosen = dict(zip((own.name for own in inputs), values, strict=True))
            slides.append(slide := lesson.slide(index, chosen, revealed=True))
            for picture in slide.pictures:
                assert not any("No room" in str(own) for own in picture.captions(range(99)))
        assert not slide.choices or slide.key in slide.choices
    assert sum(bool(slide.question and slide.working) for slide in slides) >= 2 and len(slides) > len(lesson)
    assert 0 < max(slide.source[1].count("\n") for slide in slides if slide.source) < 22
    for part in tomllib.loads(file.read_text("utf-8"))["slides"]:
        prose = " ".join(part.get(name, "") for name in ("title", "text", "brief", "question", "working"))
        assert not re.findall(r"\d", re.sub(r"\{[{%].*?[%}]\}|fp8|v1", "", prose))


def test_the_lessons_have_the_known_answers():
    keys = [[Lesson(file).slide(i).key for i in range(len(Lesson(file)))] for file in FILES]
    assert [[key for key in own if key] for own in keys] == [
        *(
            ["149", "128"],
            ["2", "9", "the whole pool"],
            ["9", "17"],
            ["0.14", "equal"],
            ["3", "6"],
            ["2", "2"],
        ),
        *(["0", "8", "hardly sooner"], ["8", "3"], ["B", "6"], ["512", "2"], ["20", "3"]),
    ]


@pytest.mark.parametrize(
    ("lesson", "slide", "facts"),
    [
        (2, 1, ["80 slots", "run of 32"]),
        (5, 1, ["2 may run", "A wants 2", "B wants 8"]),
        (5, 2, ["budget of 8"]),
        (6, 3, ["use 8 blocks", "would use 12"]),
        (7, 4, ["300 tokens"]),
        (10, 2, ["last 6 positions"]),
        (11, 2, ["1, 2, 4, 8, 16"]),
    ],
)
def test_a_projected_slide_has_the_facts_that_its_picture_lacks(lesson, slide, facts):
    brief = Lesson(FILES[lesson - 1]).slide(slide - 1).brief
    assert all(fact in brief for fact in facts), brief


def test_one_hash_stands_for_the_same_words_throughout_the_lesson_on_hashes():
    lesson, words = Lesson(FILES[6]), {}
    for index, values in (0, {}), (1, {"where": "first"}), (1, {"where": "last"}), (2, {}):
        (picture,) = lesson.slide(index, values, revealed=True).pictures
        for event in [*picture.timeline.events_at(1), *picture.timeline.events_at(2)]:
            if isinstance(event, BlockCached):
                own = [picture.pieces.get(token, token) for token in event.tokens]
                assert words.setdefault(event.hash, own) == own
    assert len(words) > 6


@pytest.mark.parametrize(
    ("choices", "answer", "key"),
    [
        ('["yes", "no"]', "yes", "yes"),
        ('["{{ n }} blocks", "n"]', "9 blocks", "9 blocks"),
        ("[8, 9]", "n", "9"),
    ],
)
def test_an_answer_may_be_one_of_the_choices_as_it_stands(tmp_path, choices, answer, key):
    text = OWN.replace("len(s[1].tables.A)", answer).replace(
        'scenario_file = "mine.txt"', f"choices = {choices}"
    )
    (tmp_path / "mine.toml").write_text(text)
    slide = Lesson(tmp_path / "mine.toml").slide(0)
    assert slide.key == key and key in slide.choices


def test_a_picture_stops_short_of_the_answer_until_it_is_revealed():
    for file, index in (FILES[2], 0), (FILES[8], 0):
        before, after = (Lesson(file).slide(index, revealed=shown) for shown in (False, True))
        assert before.pictures[0].timeline.last_step == before.step < after.step and not before.source


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{{ n }}", "{{ m }}", "mine.toml, slide 1.*'m' is undefined"),
        ("len(s[1].tables.A)", "nn", "'nn' is undefined"),
        ("working", "workings", "Did you mean 'working'"),
        ("{{ n }}", "{{ play.__globals__ }}", "unsafe"),
        ("n = 9", "n = ", "not valid TOML.*line 3"),
        pytest.param("n = 9", "n = " + "9" * 5000, "too many digits", id="a huge number"),
        pytest.param("n = 9", "n = " + "[" * 5000, "nested too deeply|not valid TOML", id="deep lists"),
    ],
)
def test_a_mistake_in_a_lesson_is_named(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(OWN.replace(old, new))
    (tmp_path / "mine.txt").write_text("pool blocks=4 block_size=4\nadd A 1..{{ 9 }}")
    with pytest.raises(KvlabError, match=message):
        Lesson(tmp_path / "mine.toml").slide(0)
    with pytest.raises(KvlabError, match="not in kvlab"):
        source_of("kvlab/../../pyproject.toml:x")


def answer(page, slide, text):
    if slide.choices:
        page.get_by_test_id("stForm").get_by_text(text, exact=True).click()
    else:
        page.get_by_role("textbox", name="Your prediction").fill(text)
    press(page, "Reveal")


def test_every_lesson_and_a_lecturers_own_can_be_walked_offline_wrongly_and_rightly(dashboard, tmp_path):
    (tmp_path / "mine.toml").write_text(OWN, "utf-16")
    (tmp_path / "mine.txt").write_text("pool blocks=4 block_size=4\nadd A 1..{{ n }}")
    page = dashboard("/lessons", KVLAB_LESSONS=str(tmp_path), **NO_NETWORK).page
    for lesson in map(Lesson, [*FILES, tmp_path / "mine.toml"]):
        wrong = True
        for index in range(len(lesson)):
            slide = lesson.slide(index, revealed=True)
            expect(page).to_have_url(re.compile(f"lesson={lesson.name}&slide={index + 1}"))
            expect(page.get_by_role("heading")).to_have_text([slide.title] if slide.title else [])
            expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
            if slide.question and wrong:
                answer(page, slide, next((own for own in slide.choices if own != slide.key), "<i>777"))
                expect(page.get_by_role("alert")).to_contain_text(f"It is {slide.key}.")
                expect(page.get_by_text(slide.working.split("*")[0].split("\n")[0][:25])).to_be_visible()
            elif slide.question:
                answer(page, slide, slide.key)
                expect(page.get_by_text(f"Right: {slide.key}.")).to_be_visible()
            wrong &= not slide.question
            if slide.pictures:
                expect(page.locator(".view").first).to_have_attribute("data-step", str(slide.step))
            if lesson.name != "mine":
                press(page, "Continue")
    expect(page.get_by_role("button", name="Continue")).to_be_disabled()


def test_an_input_changes_the_picture_and_presenting_hides_the_text(dashboard):
    page = dashboard("/lessons?lesson=07-hash-chains&slide=2").page
    expect(page.get_by_text("B reuses 0 of")).to_be_visible()
    page.get_by_text("last", exact=True).click()
    expect(page.locator(".why")).to_contain_text("12 of its 14 prompt tokens were cached")
    page.get_by_text("first", exact=True).click()
    expect(page.locator(".why")).to_contain_text("where block 0 had")
    press(page, "step 1")
    expect(page.locator(".why")).to_contain_text(re.compile("Block 0.*A takes block 0"))
    press(page, "Continue")
    page.get_by_text("Present", exact=True).click()
    expect(page.get_by_role("link", name="Sandbox")).to_be_hidden()
    expect(page.get_by_text("How many come from the cache?")).to_be_visible()
    expect(page.get_by_text("Remember that")).to_have_count(0)
    expect(page.locator(".card")).to_have_count(3)
    page.keyboard.press("PageDown")
    expect(page.get_by_text("Each answer has 300 tokens")).to_be_visible()
    page.keyboard.press("PageUp")
    expect(page.get_by_role("heading")).to_have_text("The very same prompt")


def test_the_sandbox_is_edited_with_buttons_and_text_and_its_address_is_a_link(dashboard):
    app = dashboard("/sandbox")
    page, view = app.page, app.page.locator(".view")
    for step, name in enumerate(["Fork", "Append"], 3):
        press(page, name)
        expect(view).to_have_attribute("data-step", str(step))
    expect(page.locator(".story")).to_contain_text("A writes to a copy")
    press(page, "Back")
    expect(page).to_have_url(re.compile("step=3"))
    (other := page.context.new_page()).goto(page.url)
    expect(other.locator(".figures code")).to_have_text("fork A C")
    for word, delay in ("zebra", 0), ("okapi", 150):
        other.get_by_role("textbox", name="Scenario").fill(f"pool blocks=4\nadd A {word}")
        with other.expect_download() as download:
            other.get_by_role("button", name="Export HTML").click(delay=delay)
        assert f"add A {word}" in download.value.path().read_text("utf-8")
    for text, words in (
        ("pool blocks=4\nfree <b>", "Line 2: There is no sequence named <b>"),
        ("pool blocks=4\nadd A 1..99999", "too many"),
    ):
        other.get_by_role("textbox", name="Scenario").fill(text)
        other.keyboard.press("Control+Enter")
        expect(other.get_by_role("alert")).to_contain_text(words)


def test_the_playground_shows_a_refusal_until_the_next_prompt_and_answers_as_text():
    def script(num_rows, num_old):
        import pandas as pd

        from kvlab_app.views.playground import _latest_outcome

        rows = [("0", "completed", 1, "<b>*hi*", None), ("1", "failed", None, None, "No room")]
        columns = ["request_id", "status", "output_tokens", "text", "error"]
        _latest_outcome(pd.DataFrame(rows[:num_rows], columns=columns), num_old)

    answer = "Request 0 wrote 1 token: <b>*hi*"
    for args, shown in ((0, 0), []), ((1, 0), [answer]), ((2, 1), ["No room"]), ((2, 2), [answer]):
        app = AppTest.from_function(script, args=args, default_timeout=60).run()
        assert [own.value for own in (*app.warning, *app.text, *app.exception)] == shown


def test_a_failed_check_replays_the_students_own_ref_counts(blank_page, tmp_path):
    solution = (ROOT / "tests" / "support" / "lab_solution.py").read_text("utf-8")
    (file := tmp_path / "mine.py").write_text(solution.replace("    self.ref_counts[block] -= 1", "    pass"))
    done = run_kvlab("check", file)
    assert done.returncode == 1 and "\n  free " in done.stdout
    blank_page.goto((tmp_path / "mine-replay.html").as_uri())
    expect(blank_page.locator(".story")).to_contain_text("has ref count 1, but tables name it 0 times")
    expect(blank_page.locator(".pool .cell.used")).to_have_count(1)
    expect(blank_page.locator(".card")).to_have_count(0)
    press(blank_page, "Back")
    expect(blank_page.locator(".card")).to_have_count(1)
