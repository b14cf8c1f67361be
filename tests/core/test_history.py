"""Explanations from the event log."""

import pytest

from kvlab import Engine
from kvlab.history import History, Line
from kvlab.replay import Timeline
from kvlab.scenario import play
from support import greedy, random_tokens


def history_of(script):
    timeline = Timeline()
    history = History(timeline.steps, {7: " fox"})
    for step in play(script.replace(";", "\n")):
        timeline.append(step.events)
        history.refresh()
    return history, timeline


@pytest.mark.parametrize(
    ("lines", "cause", "step"),
    [
        ("add B 1..6 99 8 9", "token 6 is id 99, where block 1 had “ fox”.", 1),
        (
            "add X 1..5 50..53; free X; add B 1..5 50 60 61 62",
            "token 6 is id 60, where block 3 had id 51.",
            3,
        ),
        ("add B 1..10", "the rest fills no whole block.", None),
        ("add B 1..8", "the last token must be computed to get logits, so its block is too.", None),
        ("add B 1..9 salt=other", "these tokens were cached under another salt.", None),
        ("add X 31..50; free X; add B 1..9", "the next block was evicted at step 3 for X.", 3),
    ],
)
def test_a_miss_is_explained_with_a_step_to_look_at(lines, cause, step):
    history, _ = history_of(f"pool blocks=5 block_size=4; add A 1..9; free A; {lines}")
    first = history.sequence_story("B", 99, 4)[0]
    assert (first.text.partition("because ")[2], first.step) == (cause, step)


def test_a_blocks_story_runs_back_from_the_step_that_is_shown():
    history, _ = history_of("pool blocks=1 block_size=2; add A 1 2; free A; add B 3")
    early = [Line("A releases block 0.", 2), Line("The cache gains block 0.", 1), Line("A takes block 0.", 1)]
    assert history.block_story(0, until=2) == early
    assert history.block_story(0, until=3) == [
        Line("B takes block 0.", 3),
        Line("The cache loses block 0, evicted for B.", 3),
        *early,
    ]
    assert history.block_story(0, until=0) == [Line("Nothing has used this block yet.")]


def test_a_tokens_address():
    history, timeline = history_of("pool blocks=9 block_size=4 window=4; add X 1..3; add A 1..10")
    state = timeline.state_at(2)
    assert [line.text for line in history.address(state, "A", 6)] == [
        "Position 6 of A is “ fox”.",
        "Its logical block is 6 // 4 = 1, and its offset is 2.",
        "The table maps 1 to block 2, so its slot is 2 * 4 + 2 = 10.",
    ]
    assert "left the window" in history.address(state, "A", 3)[-1].text
    assert "no token at position 10" in history.address(state, "A", 10)[0].text


def test_jumps_go_forward_and_then_round():
    history, _ = history_of(
        "pool blocks=9 block_size=4; add A 1..6; fork A B; append B 7; fork A C; append C 8"
    )
    assert [history.next_landmark("copy", after)[0] for after in (0, 3, 5)] == [3, 5, 3]
    assert history.next_landmark("eviction", 0) is None


def test_the_batch_rebuilt_from_the_log_is_what_the_runners_buffers_held():
    events, timeline = [], Timeline()
    engine = Engine(
        "tiny-window", device="cpu", block_size=4, num_blocks=20, max_num_batched_tokens=9, events=events
    )
    timeline.append(events.copy())
    for length in (8, 8, 17):
        engine.add_request(random_tokens(length, 0), greedy(9, n=2))
    while engine.has_unfinished_requests():
        events.clear()
        stats = engine.step().stats
        timeline.append(events.copy())
        real = engine.runner.stages[0].inputs.batch(stats.prefill_tokens + stats.decode_tokens, 1)
        held = zip(
            real.token_ids.tolist(), real.positions.tolist(), real.slot_mapping.T.tolist(), strict=True
        )
        assert [row[1:] for row in timeline.batch_at(stats.step, 99)] == list(held)
    assert engine.stats.copied_blocks or engine.stats.preemptions
