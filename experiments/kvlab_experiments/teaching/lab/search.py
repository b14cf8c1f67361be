"""Looks for a scenario that breaks a rule, and cuts it down. It runs in a process of its own."""

import json
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from kvlab_experiments.teaching.lab.referee import (
    ALLOCATE,
    ATTEND,
    Broken,
    Move,
    NotWritten,
    Referee,
    guarded,
)

SCENARIOS, MOVES, FAILURES = 300, 30, 8


class Game(NamedTuple):
    num_blocks: int
    block_size: int
    moves: list[Move]


class Failure(NamedTuple):
    game: Game  # with just the moves that were played
    rule: str
    states: list[Any]  # after each move: the tokens, and the student's tables and ref counts


def _random_game(rng: random.Random, stage: int) -> Game:
    size, moves = rng.choice([2, 2, 3, 4]), []
    for verb in rng.choices(["add", "append", "free", "fork"], [3, 5, 2, 2 * (stage > ALLOCATE)], k=MOVES):
        # Few kinds of token, so that prompts often agree in part.
        tokens = rng.choices(
            [1, 2], [3, 1], k={"add": rng.randint(1, 3 * size + 1), "append": 1}.get(verb, 0)
        )
        moves.append(Move(verb, rng.choice("ABC"), tuple(tokens), rng.choice("ABC") * (verb == "fork")))
    return Game(rng.randint(2, 9), size, moves)


def play(module: Any, stage: int, game: Game) -> Failure | None:
    played, states, referee = [], [], None
    try:
        referee = Referee(module, stage, game.num_blocks, game.block_size)
        for move in filter(referee.allows, game.moves):
            played.append(move)
            try:
                referee.play(move)
            finally:
                states.append((referee.tokens.copy(), referee.tables, referee.ref_counts))
    except Broken as rule:
        return Failure(game._replace(moves=played), str(rule), states)
    return None


def _simpler(game: Game) -> Iterator[Game]:
    moves = game.moves
    for index, move in enumerate(moves):
        rests = [moves[:index] + moves[index + 1 :], [m for m in moves if move.name not in (m.name, m.child)]]
        rests += [moves[:index] + moves[index + 1 : j] + moves[j + 1 :] for j in range(index + 1, len(moves))]
        if len(move.tokens) > 1:
            rests.append([*moves[:index], move._replace(tokens=move.tokens[:-1]), *moves[index + 1 :]])
        for rest in rests:
            yield from (
                Game(blocks, game.block_size, rest)
                for blocks in {game.num_blocks, max(1, game.num_blocks - 1)}
            )
    if game.num_blocks > 1:
        yield game._replace(num_blocks=game.num_blocks - 1)


def shortest_failure(module: Any, stage: int) -> Failure | None:
    """The shortest of several, from each of which nothing more can be taken away."""
    rng, found = random.Random(stage), list[Failure]()
    for _ in range(SCENARIOS // (6 if stage == ATTEND else 1)):
        if len(found) < FAILURES and (failure := play(module, stage, _random_game(rng, stage))):
            while smaller := next(
                filter(None, (play(module, stage, game) for game in _simpler(failure.game))), None
            ):
                failure = smaller
            found.append(failure)
    return min(found, key=lambda own: (len(own.game.moves), len(str(own.game))), default=None)


def _main(file: str, report: str, last_stage: str) -> None:
    """The report has a line for each stage as it ends, so that it survives a hang."""
    module = sys.modules["student"] = ModuleType("student")
    module.__file__, outcome = file, dict[str, Any]()
    sys.path.insert(0, str(Path(file).parent))
    with Path(report).open("w", encoding="utf-8", buffering=1) as out:
        for stage in range(1, int(last_stage) + 1):
            try:
                if stage == 1:
                    source = Path(file).read_bytes()
                    guarded(
                        file,
                        lambda code: exec(compile(code, file, "exec"), vars(module)),
                        source,
                        most_lines=10**6,
                    )
                if failure := shortest_failure(module, stage):
                    pool = f"pool blocks={failure.game.num_blocks} block_size={failure.game.block_size}"
                    sizes, lines = failure.game[:2], [pool, *map(str, failure.game.moves)]
                    outcome = {"rule": failure.rule, "lines": lines, "sizes": sizes, "states": failure.states}
            except NotWritten:
                outcome = {"unwritten": True}
            except Broken as rule:
                outcome = {"rule": str(rule)}
            out.write(json.dumps(outcome) + "\n")
            if outcome:
                return


if __name__ == "__main__":
    _main(*sys.argv[1:])
