"""A stand-in for the model and its cache, made of plain lists, against which the bookkeeping is checked."""

import random

from kvlab import BlockManager, SamplingParams
from kvlab.blocks import check_invariants
from kvlab.scheduling.request import Request, Token
from kvlab.scheduling.scheduler import Scheduler
from kvlab.timeline import Timeline

VOCAB = 4  # so few tokens that sequences often fill equal blocks


class Memory:
    """A slot holds the whole prefix of its token, as real keys and values depend on it."""

    def __init__(self, manager):
        self.manager, self.size = manager, manager.block_size
        self.device, self.host, self.timeline = {}, {}, Timeline()

    def transfer(self, transfers):
        moves = [
            (transfers.swap_out, self.device, self.host),
            (transfers.swap_in, self.host, self.device),
            (transfers.copy, self.device, self.device),
        ]
        for pairs, source, target in moves:
            assert len({to for _, to in pairs}) == len(pairs), "two copies race for one block"
            target.update({to: dict(source[block]) for block, to in pairs})

    def write(self, seq, count):
        for group, table in enumerate(seq.block_tables):
            for position in range(seq.num_computed_tokens, seq.num_computed_tokens + count):
                block = table[position // self.size]
                assert self.manager.pool.blocks[block].ref_count == 1, "a write to a shared block"
                self.device.setdefault(block, {})[position % self.size] = self.content(seq, group, position)
        self.check_visible(seq, seq.num_computed_tokens, seq.num_computed_tokens + count)

    def content(self, seq, group, position):
        return seq.salt, group, seq.token_ids[: position + 1]

    def check_visible(self, seq, first_query, end):
        tier = self.host if seq.swapped else self.device
        for group, (table, window) in enumerate(
            zip(seq.block_tables, self.manager.groups.windows, strict=True)
        ):
            for position in range(max(0, first_query - window + 1) if window else 0, end):
                assert position // self.size >= table.start, "a visible block was released"
                assert tier[table[position // self.size]][position % self.size] == self.content(
                    seq, group, position
                )

    def check(self):
        """Counts, contents, and that the log tells the same story."""
        manager = self.manager
        check_invariants(manager)
        for seq in manager.sequences.values():
            self.check_visible(seq, seq.num_computed_tokens, seq.num_computed_tokens)
        self.timeline.append(manager.events.copy())
        manager.events.clear()
        state = self.timeline.state_at(self.timeline.last_step)
        assert state.device.free_queue() == manager.pool.free_queue()
        for tier, pool in (state.device, manager.pool), (state.host, manager.host.pool):
            assert tier.ref_counts == {block.id: block.ref_count for block in pool.blocks if block.ref_count}
            assert {i: int(c.hash, 16) for i, c in tier.cached.items()} == {
                b.id: b.key.hash for b in pool.index
            }
        assert {name for name, seq in state.sequences.items() if seq.tables} == set(manager.sequences)
        for name, seq in manager.sequences.items():
            logged = state.sequences[name]
            assert logged.tables == {
                (seq.swapped, group, index): block for (_, group, index), block in seq.entries()
            }
            assert (logged.tokens, logged.num_computed_tokens) == (seq.token_ids, seq.num_computed_tokens)


def draw(tokens, seed, count, beams):
    """A 'model' that depends on the whole sequence, and on nothing else."""
    if beams:
        rng = random.Random(str(tokens))
        return sorted((Token(i, -rng.random()) for i in range(VOCAB)), key=lambda token: -token.logprob)[
            :count
        ]
    return [Token(random.Random(f"{tokens}{seed + i}").randrange(VOCAB), -1.0) for i in range(count)]


class NaiveEngine:
    def __init__(
        self, num_blocks, block_size=4, seqs=8, budget=64, mode="recompute", policy="fcfs", **options
    ):
        self.manager = BlockManager(num_blocks, block_size, events=[], **options)
        self.scheduler = Scheduler(self.manager, seqs, budget, 1000, mode, policy)
        self.memory, self.results, self.now = Memory(self.manager), {}, 0

    def add(self, name, prompt, arrival_time=0, priority=0, **params):
        self.scheduler.add(Request(name, list(prompt), SamplingParams(**params), arrival_time, priority))

    def abort(self, name):
        if result := self.scheduler.abort(name, self.now):
            self.results[name] = result
        self.memory.check()

    def step(self):
        plan = self.scheduler.schedule(self.now)
        assert sum(chunk.num_tokens for chunk in plan.chunks) <= self.scheduler.budget
        assert len(plan.chunks) <= self.scheduler.max_num_seqs
        self.memory.transfer(plan.transfers)
        for seq, count in plan.chunks:
            self.memory.write(seq, count)
        drawn = [
            draw(d.seq.token_ids, d.seq.index, d.num_tokens, d.request.params.beam_width > 1)
            for d in plan.draws
        ]
        self.now += 1
        self.results |= {
            result.request_id: result for result in self.scheduler.update(plan, drawn, self.now)[1]
        }
        self.memory.check()
        return plan

    def run(self):
        for _ in range(5000):
            if not self.scheduler.requests:
                assert self.manager.pool.num_used == self.manager.host.pool.num_used == 0
                return self.results
            self.step()
        raise AssertionError("the scheduler makes no progress")


def tokens_of(result):
    return [output.token_ids for output in result.outputs]


def solo(prompt, **params):
    """What a request gives with a large pool to itself."""
    engine = NaiveEngine(400, enable_prefix_caching=False)
    engine.add("solo", prompt, **params)
    return tokens_of(engine.run()["solo"])
