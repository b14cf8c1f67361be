"""Plays moves on a student's manager, and checks every rule after each."""

import math
from collections import Counter
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from kvlab_experiments.teaching.lab.memory import DIM, Memory, Prefix, dense_attention
from kvlab_experiments.teaching.lab.student import Broken, NoReuse, guarded

ALLOCATE, FORK, CACHE, ATTEND = range(1, 5)  # the stages


class Move(NamedTuple):
    verb: str
    name: str
    tokens: Prefix = ()
    child: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.verb, self.name, self.child, *map(str, self.tokens)]))


class State(NamedTuple):
    """A copy of the student's own."""

    tables: dict[str, list[int]]
    ref_counts: list[int]


class Referee:
    def __init__(self, module: Any, stage: int, num_blocks: int, block_size: int) -> None:
        self._module, self._stage = module, stage
        self._num_blocks, self._block_size = num_blocks, block_size
        self.tokens: dict[str, Prefix] = {}  # of each live sequence
        self.state = self._before = State({}, [0] * num_blocks)  # after the latest move, and before it
        self._memory = Memory(num_blocks, block_size)
        self._merged = False  # then a block that no table ever showed may have been overwritten
        self._manager = guarded(module.__file__, lambda: module.BlockManager(num_blocks, block_size))

    def allows(self, move: Move) -> bool:
        if move.verb == "add":
            return move.name not in self.tokens
        return move.name in self.tokens and move.child not in self.tokens

    def play(self, move: Move) -> None:
        match move.verb:
            case "add":
                self._add(move.name, move.tokens)
            case "append":
                self._append(move.name, move.tokens[0])
            case "fork":
                self._fork(move.name, move.child)
            case "free":
                self._free(move.name)
        for name in self.tokens:
            self._check_contents(name)
            if self._stage == ATTEND:
                self._check_attention(name)

    def _add(self, name: str, tokens: Prefix) -> None:
        cached = self._call("add", name, list(tokens))
        if cached is None:
            self._check_refusal("add", "return 0", needed=math.ceil(len(tokens) / self._block_size))
            return
        self.tokens[name] = tokens
        self._check_counts()
        self._check_hit(name, cached)
        self._write(name, start=int(cached))

    def _append(self, name: str, token: int) -> None:
        length, last = len(self.tokens[name]), self.state.tables[name][-1]
        full = length % self._block_size == 0
        shared = self.state.ref_counts[last] > 1
        copies = self._call("append", name, token)
        if copies is None:
            self._check_refusal("append", "return []", needed=1 if full or shared else 0)
            return
        self.tokens[name] += (token,)
        self._check_counts()
        if not isinstance(copies, list | tuple) or not all(isinstance(x, list | tuple) for x in copies):
            raise Broken(f"append must return a list of (source, destination) copies, not {copies!r}.")
        if copies:
            if full or not shared:
                raise Broken("Only a shared, partly filled block needs a copy.")
            self._copy(last, copies)
        self._write(name, start=length)

    def _fork(self, parent: str, child: str) -> None:
        self._call("fork", parent, child)
        self.tokens[child] = self.tokens[parent]
        self._check_counts()
        if self.state.tables[child] != self._before.tables[parent]:
            raise Broken("A fork must share all of its parent's blocks.")

    def _free(self, name: str) -> None:
        self._call("free", name)
        del self.tokens[name]
        self._check_counts()

    def _call(self, method: str, *args: Any) -> Any:
        try:
            result = guarded(self._module.__file__, lambda: getattr(self._manager, method)(*args))
        except Broken as error:
            if "not callable" in str(error) and (name := self._hidden_method()):
                raise Broken(
                    f"{error}. self.{name} = ... hides the method {name}: rename the field."
                ) from None
            raise
        self._before, self.state = self.state, self._read_state()
        return result

    def _hidden_method(self) -> str | None:
        for name, value in getattr(self._manager, "__dict__", {}).items():
            if callable(getattr(type(self._manager), name, None)) and not callable(value):
                return str(name)
        return None

    def _read_state(self) -> State:
        try:
            tables = {name: list(table) for name, table in self._manager.tables.items()}
            counts = [self._manager.ref_counts[block] for block in range(self._num_blocks)]
        except (AttributeError, TypeError, LookupError):
            raise Broken(
                "tables must be a dict of lists, and ref_counts must have a number for each block."
            ) from None
        for name, table in tables.items():
            if not all(isinstance(block, Integral) and 0 <= int(block) < self._num_blocks for block in table):
                raise Broken(f"{name}'s table is {table}, but the blocks are 0 to {self._num_blocks - 1}.")
        if not all(isinstance(count, Integral) for count in counts):
            raise Broken("A ref count must be a whole number.")
        # NumPy's integers are welcome, but the report is JSON.
        tables = {str(name): list(map(int, table)) for name, table in tables.items()}
        return State(tables, list(map(int, counts)))

    def _copy(self, source: int, copies: Any) -> None:
        pairs = [tuple(pair) for pair in copies]
        for block, count in enumerate(self._before.ref_counts):
            if count == 0 and pairs == [(source, block)]:
                self._memory.copy(source, block)
                return
        raise Broken(f"Block {source} must be copied to a free one, not {copies}.")

    def _write(self, name: str, start: int) -> None:
        """Do what a model would: fill the slots of the tokens from `start` on."""
        tokens = self.tokens[name]
        for position in range(start, len(tokens)):
            block, offset = self._slot(name, position)
            block_end = position - offset + self._block_size
            if self._memory.content(block) == tokens[:block_end]:
                self._merged = True  # a block that fills up may be given up for an equal one
            elif self.state.ref_counts[block] == 1:
                self._memory.write(block, offset, tokens[: position + 1])
            else:
                raise Broken(f"{name} writes position {position} to block {block}, which is shared.")

    def _slot(self, name: str, position: int) -> tuple[int, int]:
        index, offset = divmod(position, self._block_size)
        return self.state.tables[name][index], offset

    def _check_refusal(self, method: str, on_success: str, needed: int) -> None:
        """`needed` is the most free blocks that a correct manager could need."""
        free = self._before.ref_counts.count(0)
        lead = f"{method} returned None, which means that there is no room"
        if needed <= free:
            room = f"blocks needed: {needed}, free: {free}" if needed else "the token fits the last block"
            raise Broken(f"{lead}, but there was ({room}). Is a `{on_success}` missing?")
        if self.state != self._before:
            raise Broken(f"{lead}, but it changed tables or ref_counts. A refusal must change nothing.")

    def _check_counts(self) -> None:
        tables, ref_counts = self.state
        if set(tables) != set(self.tokens):
            raise Broken(f"tables has {sorted(tables)}, but {sorted(self.tokens)} live.")
        for name, table in tables.items():
            length = len(self.tokens[name])
            needed = math.ceil(length / self._block_size)
            if len(table) != needed:
                raise Broken(
                    f"{name} has {length} tokens, so its table needs {needed} blocks, not {len(table)}."
                )
        owners = Counter(block for table in tables.values() for block in table)
        for block, count in enumerate(ref_counts):
            if count != owners[block]:
                raise Broken(
                    f"Block {block} has ref count {count}, but tables name it {owners[block]} times."
                )

    def _check_hit(self, name: str, cached: Any) -> None:
        is_number = isinstance(cached, Integral) and not isinstance(cached, bool)
        if not is_number or cached < 0 or cached % self._block_size:
            raise Broken(f"add must return the cached tokens, in whole blocks, not {cached!r}.")
        if cached >= len(self.tokens[name]):
            raise Broken("A hit must leave at least one token to compute.")
        sure = self._sure_hit(self.tokens[name])
        if self._stage >= CACHE and cached < sure:
            kind = Broken if cached else NoReuse
            raise kind(f"{sure} of {name}'s tokens are in the pool, but add reused {cached}.")

    def _sure_hit(self, tokens: Prefix) -> int:
        """How many of these tokens every correct manager would find."""
        in_pool = {
            self._memory.content(block)
            for block, count in enumerate(self._before.ref_counts)
            if count or not self._merged
        }
        sure = 0
        for end in range(self._block_size, len(tokens), self._block_size):
            # Of equal blocks a manager may remember any one, so only what was filled once is sure to hit.
            if tokens[:end] not in in_pool or self._memory.times_filled[tokens[:end]] != 1:
                break
            sure = end
        return sure

    def _check_contents(self, name: str) -> None:
        tokens = self.tokens[name]
        for position in range(len(tokens)):
            block, offset = self._slot(name, position)
            found, wanted = self._memory.read(block, offset), tokens[: position + 1]
            if found != wanted:
                held = f"the keys for {list(found)}" if found else "nothing"
                raise Broken(
                    f"{name}'s position {position} is in block {block}, which holds {held} there, and not "
                    f"those for {list(wanted)}. Is a hash stale or missing its prefix, or a copy missing?"
                )

    def _check_attention(self, name: str) -> None:
        tokens, table = self.tokens[name], self.state.tables[name].copy()
        query = np.linspace(-2, 3, DIM)
        keys, values = self._memory.keys_and_values()
        wanted = dense_attention(query, tokens)
        got = guarded(
            self._module.__file__,
            lambda: np.asarray(self._module.attention(query, keys, values, table, len(tokens)), float),
        )
        if got.shape != wanted.shape or not np.allclose(got, wanted, atol=1e-4):
            raise Broken(
                f"Attention for {name} gives {got.round(3)}, but dense attention gives {wanted.round(3)}."
            )
