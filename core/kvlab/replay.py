"""The state of the cache at any step, rebuilt from the event log alone."""

from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kvlab import events as ev
from kvlab.errors import KvlabError

SNAPSHOT_EVERY = 4_096  # events, or more where the state is larger, so that snapshots never outgrow the log


@dataclass
class TierState:
    num_blocks: int
    ref_counts: dict[int, int] = field(default_factory=dict)  # of the blocks in use
    cached: dict[int, ev.BlockCached] = field(default_factory=dict)
    num_touched: int = 0  # blocks from here on have never been used
    empty: OrderedDict[int, None] = field(default_factory=OrderedDict)
    idle: OrderedDict[int, None] = field(default_factory=OrderedDict)  # in order of release

    def free_queue(self) -> list[int]:
        """Next to be taken first, if the policy is LRU."""
        return [*range(self.num_touched, self.num_blocks), *self.empty, *self.idle]

    def copy(self) -> "TierState":
        parts = (
            self.ref_counts.copy(),
            self.cached.copy(),
            self.num_touched,
            self.empty.copy(),
            self.idle.copy(),
        )
        return TierState(self.num_blocks, *parts)


@dataclass
class SequenceState:
    tokens: list[int]
    num_prompt_tokens: int
    salt: str | None = None
    status: str = "waiting"  # or running, preempted, swapped
    num_computed_tokens: int = 0
    admission: ev.Admitted | None = None  # its first
    text: str = ""
    tables: dict[tuple[bool, int, int], int] = field(default_factory=dict)  # (host, group, index) -> block

    def copy(self) -> "SequenceState":
        return replace(self, tokens=self.tokens.copy(), tables=self.tables.copy())


@dataclass
class State:
    pool: ev.PoolCreated
    device: TierState
    host: TierState
    sequences: dict[str, SequenceState] = field(default_factory=dict)  # those that have not finished

    @classmethod
    def start(cls, pool: ev.PoolCreated) -> "State":
        return cls(pool, TierState(pool.num_blocks), TierState(pool.num_host_blocks))

    def copy(self) -> "State":
        sequences = {name: seq.copy() for name, seq in self.sequences.items()}
        return State(self.pool, self.device.copy(), self.host.copy(), sequences)

    def size(self) -> int:
        tokens = sum(len(seq.tokens) for seq in self.sequences.values())
        return self.device.num_touched + len(self.host.cached) + tokens // 8

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.BlockEvent):
            self._apply_to_block(event, self.host if event.host else self.device)
        elif isinstance(event, ev.PoolCreated):  # the engine was reset
            vars(self).update(vars(State.start(event)))
        else:
            self._apply_to_sequence(event)

    def _apply_to_block(self, event: ev.Event, tier: TierState) -> None:
        match event:
            case ev.BlockHeld(block=block):
                self.sequences[event.seq].tables[event.host, event.group, event.index] = block
                tier.ref_counts[block] = tier.ref_counts.get(block, 0) + 1
                tier.num_touched = max(tier.num_touched, block + 1)
                tier.empty.pop(block, None)
                tier.idle.pop(block, None)
            case ev.BlockReleased(block=block):
                del self.sequences[event.seq].tables[event.host, event.group, event.index]
                tier.ref_counts[block] -= 1
                if not tier.ref_counts[block]:
                    del tier.ref_counts[block]
                    (tier.empty if self.pool.empty_first and block not in tier.cached else tier.idle)[
                        block
                    ] = None
            case ev.BlockCached():
                tier.cached[event.block] = event
            case ev.BlockEvicted():
                del tier.cached[event.block]

    def _apply_to_sequence(self, event: ev.Event) -> None:
        seqs = self.sequences
        match event:
            case ev.Arrived():
                seqs[event.seq] = SequenceState(list(event.tokens), len(event.tokens), event.salt)
            case ev.Admitted():
                seq = seqs[event.seq]
                seq.status, seq.num_computed_tokens = "running", event.cached_tokens
                seq.admission = seq.admission or event
            case ev.Computed():
                seqs[event.seq].num_computed_tokens = event.start + event.count
            case ev.Appended():
                seqs[event.seq].tokens += event.tokens
                seqs[event.seq].text += event.text
            case ev.Forked():  # a preempted sequence that forks again keeps its own tokens
                parent = seqs[event.parent]
                seq = seqs.setdefault(event.seq, parent.copy())
                seq.status, seq.num_computed_tokens, seq.tables = "running", parent.num_computed_tokens, {}
            case ev.Preempted(mode="swap"):
                seqs[event.seq].status = "swapped"
            case ev.Preempted():
                seqs[event.seq].status, seqs[event.seq].num_computed_tokens = "preempted", 0
            case ev.SwappedIn():
                seqs[event.seq].status = "running"
            case ev.Finished():
                seqs.pop(event.seq, None)  # a request can be aborted before it arrives


class BatchRow(NamedTuple):
    seq: str
    token: int
    position: int
    slots: list[int]  # one for each layer group


class Timeline:
    """A log that may still grow, with snapshots, so that any step is a short replay away."""

    def __init__(self) -> None:
        self.steps: list[list[ev.Event]] = []
        self._snapshots: dict[int, State] = {}  # the state before that step
        self._latest: State | None = None
        self._events_to_snapshot = 0

    def append(self, events: list[ev.Event]) -> None:
        if self._latest is None:
            if not events or not isinstance(events[0], ev.PoolCreated):
                raise KvlabError("An event log must start with the pool's creation.")
            self._latest = State.start(events[0])
        if self._events_to_snapshot <= 0:
            self._snapshots[len(self.steps)] = self._latest.copy()
            self._events_to_snapshot = max(SNAPSHOT_EVERY, self._latest.size())
        for event in events:
            try:
                self._latest.apply(event)
            except (KeyError, TypeError) as error:
                raise KvlabError(
                    f"Step {len(self.steps)} does not follow from those before: {event}"
                ) from error
        self._events_to_snapshot -= len(events)
        self.steps.append(events)

    def state_at(self, step: int) -> State:
        """The state once `step` is done."""
        start = max(snapshot for snapshot in self._snapshots if snapshot <= step)
        state = self._snapshots[start].copy()
        for events in self.steps[start : step + 1]:
            for event in events:
                state.apply(event)
        return state

    def batch_at(self, step: int, limit: int) -> list[BatchRow]:
        """The first rows of a step's forward pass, by the tables as they were before any merge or release."""
        events = self.steps[step]
        chunks = [event for event in events if isinstance(event, ev.Computed)]
        if not chunks:
            return []
        state = self.state_at(step - 1)
        for event in events[: events.index(chunks[0])]:
            state.apply(event)
        size, groups, rows = state.pool.block_size, range(len(state.pool.windows)), list[BatchRow]()
        for chunk in chunks:
            seq = state.sequences[chunk.seq]
            for p in range(chunk.start, chunk.start + min(chunk.count, limit - len(rows))):
                slots = [seq.tables[False, group, p // size] * size + p % size for group in groups]
                rows.append(BatchRow(chunk.seq, seq.tokens[p], p, slots))
        return rows
