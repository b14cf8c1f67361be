"""Looks for a scenario that breaks a rule, and cuts it down. It runs in a process of its own."""

import json
import random
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kvlab_experiments.teaching.lab.referee import ALLOCATE, ATTEND, CACHE, FORK, Move, Referee
from kvlab_experiments.teaching.lab.student import Broken, NoReuse, NotWritten, Printed, guarded

SCENARIOS, MOVES, FAILURES = 300, 30, 8
NAMES = "ABC"


class Game(NamedTuple):
    num_blocks: int
    block_size: int
    moves: list[Move]


class Failure(NamedTuple):
    game: Game  # with just the moves that were played
    rule: Broken
    states: list[Any]  # after each move: the tokens, and the student's tables and ref counts
    printed: Printed


PLAINEST_HIT = Game(9, 2, [Move("add", name, (1, 2, 1, 1, 2)) for name in "AB"])


def _random_game(rng: random.Random, stage: int) -> Game:
    block_size = rng.choice([2, 2, 3, 4])
    fork_weight = 2 if stage >= FORK else 0
    verbs = rng.choices(["add", "append", "free", "fork"], [3, 5, 2, fork_weight], k=MOVES)
    moves = [_random_move(rng, verb, block_size) for verb in verbs]
    return Game(rng.randint(2, 9), block_size, moves)


def _random_move(rng: random.Random, verb: str, block_size: int) -> Move:
    length = {"add": rng.randint(1, 3 * block_size + 1), "append": 1}.get(verb, 0)
    tokens = rng.choices([1, 2], [3, 1], k=length)  # of few kinds, so that prompts often agree in part
    name, child = rng.choice(NAMES), rng.choice(NAMES)
    return Move(verb, name, tuple(tokens), child if verb == "fork" else "")


def play(module: Any, stage: int, game: Game) -> Failure | None:
    played, states, printed = [], [], Printed()
    try:
        with redirect_stdout(printed), redirect_stderr(printed):
            referee = Referee(module, stage, game.num_blocks, game.block_size)
            for move in filter(referee.allows, game.moves):
                played.append(move)
                try:
                    referee.play(move)
                finally:
                    states.append((referee.tokens.copy(), *referee.state))
    except Broken as rule:
        return Failure(game._replace(moves=played), rule, states, printed)
    return None


def _shorter(moves: list[Move]) -> Iterator[list[Move]]:
    """Without one move, one sequence, two moves, or a prompt's last token."""
    for index, move in enumerate(moves):
        before, after = moves[:index], moves[index + 1 :]
        yield before + after
        yield [other for other in moves if move.name not in (other.name, other.child)]
        for second in range(len(after)):
            yield before + after[:second] + after[second + 1 :]
        if len(move.tokens) > 1:
            yield [*before, move._replace(tokens=move.tokens[:-1]), *after]


def _simpler(game: Game) -> Iterator[Game]:
    for moves in _shorter(game.moves):
        for num_blocks in {game.num_blocks, max(1, game.num_blocks - 1)}:
            yield Game(num_blocks, game.block_size, moves)
    if game.num_blocks > 1:
        yield game._replace(num_blocks=game.num_blocks - 1)


def _cut_down(module: Any, stage: int, failure: Failure) -> Failure:
    """Simplify it, until nothing simpler fails."""
    for game in _simpler(failure.game):
        if smaller := play(module, stage, game):
            return _cut_down(module, stage, smaller)
    return failure


def shortest_failure(module: Any, stage: int) -> Failure | None:
    """The shortest of several, from each of which nothing more can be taken away."""
    rng = random.Random(stage)
    found: list[Failure] = []
    for _ in range(SCENARIOS // 6 if stage == ATTEND else SCENARIOS):  # attention is slow to check
        if failure := play(module, stage, _random_game(rng, stage)):
            found.append(_cut_down(module, stage, failure))
        if len(found) == FAILURES:
            break
    return min(found, key=lambda own: (len(own.game.moves), len(str(own.game))), default=None)


def _outcome(module: Any, stage: int) -> dict[str, Any]:
    """Empty if the stage passes."""
    try:
        if stage == ALLOCATE:  # a file that cannot be loaded fails the first stage
            _load(module)
        failure = shortest_failure(module, stage)
    except NotWritten:
        return {"unwritten": True}
    except Broken as rule:
        return {"rule": str(rule)}
    if not failure:
        return {}
    num_blocks, block_size, moves = failure.game
    lines = [f"pool blocks={num_blocks} block_size={block_size}", *map(str, moves)]
    return {
        "rule": str(failure.rule),
        "lines": lines,
        "sizes": [num_blocks, block_size],
        "states": failure.states,
        "printed": failure.printed.lines(),
        "unstarted": isinstance(failure.rule, NoReuse) and _never_reuses(module),
    }


def _never_reuses(module: Any) -> bool:
    """Stage 3 has no method of its own, so there is no NotImplementedError to show that it is untouched."""
    failure = play(module, CACHE, PLAINEST_HIT)
    return failure is not None and isinstance(failure.rule, NoReuse)


def _load(module: Any) -> None:
    file = module.__file__
    source = Path(file).read_bytes()
    guarded(file, lambda: exec(compile(source, file, "exec"), vars(module)), most_lines=10**6)


def _main(file: str, report: str, last_stage: str) -> None:
    """The report has a line for each stage as it ends, so that it survives a hang."""
    module = sys.modules["student"] = ModuleType("student")
    module.__file__ = file
    sys.path.insert(0, str(Path(file).parent))
    with Path(report).open("w", encoding="utf-8", buffering=1) as out:
        for stage in range(1, int(last_stage) + 1):
            outcome = _outcome(module, stage)
            out.write(json.dumps(outcome) + "\n")
            if outcome:
                return


if __name__ == "__main__":
    _main(*sys.argv[1:])
