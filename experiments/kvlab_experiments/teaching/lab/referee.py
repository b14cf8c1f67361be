"""Plays a scenario on a student's manager, and keeps the memory that its tables point into."""

import sys
import traceback
from collections import Counter
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

ALLOCATE, FORK, CACHE, ATTEND = range(1, 5)
MOST_LINES, DIM = 50_000, 4  # of the student's code, in one call
Prefix = tuple[int, ...]  # what a slot holds: as real keys do, it depends on every token up to its own


class Move(NamedTuple):
    verb: str
    name: str
    tokens: Prefix = ()
    child: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.verb, self.name, self.child, *map(str, self.tokens)]))


class Broken(Exception):
    """A rule, in words."""


class NotWritten(Exception):
    pass


class _Endless(BaseException):
    pass


def guarded(file: str, function: Callable[..., Any], *args: Any, most_lines: int = MOST_LINES) -> Any:
    """Call a student's code. Its lines are counted, so that a loop with no end fails at once and alike."""
    lines, earlier = 0, sys.gettrace()

    def trace(frame: Any, event: str, _: Any) -> Any:
        nonlocal lines
        if (lines := lines + (event == "line")) > most_lines:
            raise _Endless
        return trace if frame.f_code.co_filename == file else None

    sys.settrace(trace)
    try:
        return function(*args)
    except NotImplementedError:
        raise NotWritten from None
    except (Exception, SystemExit, _Endless) as error:
        own = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        where = f" at line {own[-1]}" if own else ""
        if isinstance(error, _Endless):
            raise Broken(
                f"Time-out{where}: {most_lines:,} lines ran with no result. Is that loop endless?"
            ) from None
        raise Broken(f"Your code raised {type(error).__name__}{where}: {error}") from None
    finally:
        sys.settrace(earlier)


def _require(holds: Any, rule: str) -> None:
    if not holds:
        raise Broken(rule)


class Referee:
    def __init__(self, module: Any, stage: int, num_blocks: int, block_size: int) -> None:
        self._module, self._stage, self.num_blocks, self.size = module, stage, num_blocks, block_size
        self.tokens: dict[str, Prefix] = {}
        self.tables: dict[str, list[int]] = {}  # the student's, as last seen
        self.ref_counts = [0] * num_blocks
        self._memory: list[dict[int, Prefix]] = [{} for _ in range(num_blocks)]
        self._times_filled: Counter[Prefix] = Counter()
        self._merged = False  # then a block that no table ever showed may have been overwritten
        self._manager = guarded(module.__file__, lambda: module.BlockManager(num_blocks, block_size))

    def allows(self, move: Move) -> bool:
        return (move.name in self.tokens) != (move.verb == "add") and move.child not in self.tokens

    def play(self, move: Move) -> None:
        before, counts = self.tables, self.ref_counts
        args = {"add": [list(move.tokens)], "append": move.tokens, "fork": [move.child], "free": []}[
            move.verb
        ]
        result = guarded(self._module.__file__, lambda: getattr(self._manager, move.verb)(move.name, *args))
        self._look()
        if move.verb in ("add", "append") and result is None:
            _require((self.tables, self.ref_counts) == (before, counts), "A refusal must change nothing.")
            needed, free = self._needed(move), counts.count(0)
            _require(needed > free, f"It returned None, but there is room: {needed} needed, and {free} free.")
            return
        old = self.tokens.pop(move.name) if move.verb == "free" else self.tokens.get(move.name, ())
        if move.verb != "free":
            self.tokens[move.child or move.name] = old + move.tokens
        self._check_counts()
        if move.verb == "fork":
            _require(
                self.tables[move.child] == before[move.name], "A fork must share all of its parent's blocks."
            )
        elif move.verb == "add":
            self._write(move.name, self._check_hit(move, result, counts))
        elif move.verb == "append":
            self._copy(move.name, result, before[move.name], counts, len(old))
            self._write(move.name, len(old))
        for name in self.tokens:
            self._check_contents(name)

    def _look(self) -> None:
        try:
            tables = {name: list(table) for name, table in self._manager.tables.items()}
            counts = [self._manager.ref_counts[block] for block in range(self.num_blocks)]
        except (AttributeError, TypeError, LookupError):
            raise Broken(
                "tables must be a dict of lists, and ref_counts must have a number for each block."
            ) from None
        for name, table in tables.items():
            known = all(isinstance(block, Integral) and 0 <= int(block) < self.num_blocks for block in table)
            _require(known, f"{name}'s table is {table}, but the blocks are 0 to {self.num_blocks - 1}.")
        _require(all(isinstance(count, Integral) for count in counts), "A ref count must be a whole number.")
        self.tables = {str(name): list(map(int, table)) for name, table in tables.items()}
        self.ref_counts = list(map(int, counts))

    def _needed(self, move: Move) -> int:
        """The most free blocks that a correct manager could need."""
        if move.verb == "add":
            return -(-len(move.tokens) // self.size)
        return int(
            len(self.tokens[move.name]) % self.size == 0 or self.ref_counts[self.tables[move.name][-1]] > 1
        )

    def _check_counts(self) -> None:
        _require(
            set(self.tables) == set(self.tokens),
            f"tables has {sorted(self.tables)}, but {sorted(self.tokens)} live.",
        )
        for name, table in self.tables.items():
            needed = -(-len(self.tokens[name]) // self.size)
            _require(
                len(table) == needed,
                f"{name} has {len(self.tokens[name])} tokens, so its table needs {needed} blocks, not "
                f"{len(table)}.",
            )
        owners = Counter(block for table in self.tables.values() for block in table)
        for block, count in enumerate(self.ref_counts):
            _require(
                count == owners[block],
                f"Block {block} has ref count {count}, but tables name it {owners[block]} times.",
            )

    def _check_hit(self, move: Move, cached: Any, counts: list[int]) -> int:
        valid = type(cached) is not bool and isinstance(cached, Integral) and int(cached) % self.size == 0
        _require(
            valid and cached >= 0, f"add must return the cached tokens, in whole blocks, not {cached!r}."
        )
        _require(cached < len(move.tokens), "A hit must leave at least one token to compute.")
        # Of equal blocks a manager may remember any one, so only content that was filled once is sure to hit.
        kept = (own for own, count in zip(self._memory, counts, strict=True) if count or not self._merged)
        full, sure = {own.get(self.size - 1) for own in kept}, 0
        while (end := sure + self.size) < len(move.tokens) and self._times_filled[move.tokens[:end]] == 1:
            if move.tokens[:end] not in full:
                break
            sure = end
        _require(
            self._stage < CACHE or cached >= sure,
            f"{sure} of {move.name}'s tokens are in the pool, but add reused {cached}.",
        )
        return int(cached)

    def _copy(self, name: str, copies: Any, table: list[int], counts: list[int], length: int) -> None:
        listed = isinstance(copies, list | tuple) and all(isinstance(pair, list | tuple) for pair in copies)
        _require(listed, f"append must return a list of (source, destination) copies, not {copies!r}.")
        if copies:
            _require(
                length % self.size and counts[table[-1]] > 1,
                "Only a shared, partly filled block needs a copy.",
            )
            allowed = [[(table[-1], block)] for block, count in enumerate(counts) if not count]
            _require(
                [*map(tuple, copies)] in allowed,
                f"Block {table[-1]} must be copied to a free one, not {copies}.",
            )
            self._memory[copies[0][1]] = self._memory[table[-1]].copy()

    def _write(self, name: str, start: int) -> None:
        tokens = self.tokens[name]
        for position in range(start, len(tokens)):
            block, offset = self.tables[name][position // self.size], position % self.size
            if self._memory[block].get(self.size - 1) == tokens[: position - offset + self.size]:
                self._merged = True  # a block that fills up may be given up for an equal one
                continue
            _require(
                self.ref_counts[block] == 1,
                f"{name} writes position {position} to block {block}, which is shared.",
            )
            if offset == 0:
                self._memory[block] = {}
            self._memory[block][offset] = tokens[: position + 1]
            self._times_filled[tokens[: position + 1]] += offset == self.size - 1

    def _check_contents(self, name: str) -> None:
        for position in range(len(tokens := self.tokens[name])):
            block = self.tables[name][position // self.size]
            if (found := self._memory[block].get(position % self.size)) != tokens[: position + 1]:
                held = f"the keys for {list(found)}" if found else "nothing"
                raise Broken(
                    f"{name}'s position {position} is in block {block}, which holds {held} there, and not "
                    f"those for {list(tokens[: position + 1])}. Is a hash stale or missing its prefix, or a "
                    "copy missing?"
                )
        if self._stage == ATTEND:
            self._check_attention(name)

    def _check_attention(self, name: str) -> None:
        pool = np.full((2, self.num_blocks, self.size, DIM), np.nan)
        for block, slots in enumerate(self._memory):
            for offset, prefix in slots.items():
                pool[:, block, offset] = _key_and_value(prefix)
        tokens, query = self.tokens[name], np.linspace(-2, 3, DIM)
        keys, values = np.stack([_key_and_value(tokens[: p + 1]) for p in range(len(tokens))], axis=1)
        weights = np.exp(keys @ query / DIM**0.5)
        wanted, args = weights @ values / weights.sum(), (query, *pool, self.tables[name].copy(), len(tokens))
        got = guarded(self._module.__file__, lambda: np.asarray(self._module.attention(*args), float))
        right = got.shape == wanted.shape and np.allclose(got, wanted, atol=1e-4)
        _require(
            right, f"Attention for {name} gives {got.round(3)}, but dense attention gives {wanted.round(3)}."
        )


def _key_and_value(prefix: Prefix) -> np.ndarray:
    return np.sin(hash(prefix) % 9973 * np.arange(1.0, 2 * DIM + 1)).reshape(2, DIM)
