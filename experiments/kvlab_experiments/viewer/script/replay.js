// The state at each step of a reel (see reel.py). `apply` follows `State.apply` in kvlab/replay.py.

const CHECKPOINT_EVENTS = 4096;
const MOST_ROWS = 64;

const blockName = (host, block) => (host ? `h${block}` : `${block}`);
const entryKey = (host, group, index) => `${+host} ${group} ${index}`;
const tableEntry = (host, group, index, block) => [entryKey(host, group, index), { group, index, name: blockName(host, block) }];

function readTier({ num_blocks, ref_counts = [], cached = [], num_touched = 0, empty = [], idle = [] }) {
  const contents = cached.map(([block, hash, parent, depth, , tokens]) => [block, { block, hash, parent, depth, tokens }]);
  return { num_blocks, num_touched, refs: new Map(ref_counts), cached: new Map(contents), empty: new Set(empty), idle: new Set(idle) };
}

function readState({ pool, device, host, sequences }) {
  const read = (seq) => ({ ...seq, tokens: [...seq.tokens], tables: new Map(seq.tables.map((row) => tableEntry(...row))) });
  return { pool, device: readTier(device), host: readTier(host), sequences: new Map(sequences.map(([name, seq]) => [name, read(seq)])) };
}

const copySequence = (seq) => ({ ...seq, tokens: [...seq.tokens], tables: new Map(seq.tables) });

function copyState({ pool, device, host, sequences }) {
  const copy = (tier) => ({ ...tier, refs: new Map(tier.refs), cached: new Map(tier.cached), empty: new Set(tier.empty), idle: new Set(tier.idle) });
  return { pool, device: copy(device), host: copy(host), sequences: new Map([...sequences].map(([name, seq]) => [name, copySequence(seq)])) };
}

function apply(state, event) {
  const { sequences } = state;
  const { block } = event;
  const seq = sequences.get(event.seq);
  const tier = event.host ? state.host : state.device;
  switch (event.event) {
    case "PoolCreated": {
      const tiers = { device: { num_blocks: event.num_blocks }, host: { num_blocks: event.num_host_blocks } };
      return Object.assign(state, readState({ pool: event, ...tiers, sequences: [] }));
    }
    case "BlockHeld":
      seq.tables.set(...tableEntry(event.host, event.group, event.index, block));
      tier.refs.set(block, (tier.refs.get(block) ?? 0) + 1);
      tier.num_touched = Math.max(tier.num_touched, block + 1);
      return tier.empty.delete(block) || tier.idle.delete(block);
    case "BlockReleased":
      seq.tables.delete(entryKey(event.host, event.group, event.index));
      if (tier.refs.get(block) > 1) return tier.refs.set(block, tier.refs.get(block) - 1);
      tier.refs.delete(block);
      return (state.pool.empty_first && !tier.cached.has(block) ? tier.empty : tier.idle).add(block);
    case "BlockCached":
      return tier.cached.set(block, event);
    case "BlockEvicted":
      return tier.cached.delete(block);
    case "Arrived": {
      const counts = { length: event.tokens.length, num_prompt_tokens: event.tokens.length, num_computed_tokens: 0, num_cached_tokens: null };
      return sequences.set(event.seq, { ...counts, tokens: [...event.tokens], status: "waiting", text: "", tables: new Map() });
    }
    case "Admitted":
      seq.num_cached_tokens ??= event.cached_tokens;
      return Object.assign(seq, { status: "running", num_computed_tokens: event.cached_tokens });
    case "Computed":
      return (seq.num_computed_tokens = event.start + event.count);
    case "Appended":
      for (const token of event.tokens) seq.tokens.push(token);
      return Object.assign(seq, { length: seq.tokens.length, text: seq.text + event.text });
    case "Forked": {
      const parent = sequences.get(event.parent);
      const own = { status: "running", num_computed_tokens: parent.num_computed_tokens, tables: new Map() };
      return sequences.set(event.seq, { ...(seq ?? copySequence(parent)), ...own });
    }
    case "Preempted":
      return Object.assign(seq, event.mode === "swap" ? { status: "swapped" } : { status: "preempted", num_computed_tokens: 0 });
    case "SwappedIn":
      return (seq.status = "running");
    case "Finished":
      return sequences.delete(event.seq);
  }
}

// The first rows of a forward pass, by the tables as they were before the step merged or released any block.
function batchOf(state, chunks) {
  const size = state.pool.block_size;
  const rows = [];
  for (const { seq: name, start, count } of chunks) {
    const seq = state.sequences.get(name);
    for (let position = start; position < start + count && rows.length < MOST_ROWS; position++) {
      const blocks = state.pool.windows.map((_, group) => seq.tables.get(entryKey(false, group, Math.floor(position / size))).name);
      rows.push({ seq: name, token: seq.tokens[position], position, slots: blocks.map((block) => block * size + (position % size)) });
    }
  }
  return { rows, total: chunks.reduce((sum, chunk) => sum + chunk.count, 0) };
}

class Tape {
  constructor(reel) {
    Object.assign(this, { reel, first: reel.first, last: reel.first + reel.steps.length - 1 });
    this.checkpoints = [{ before: reel.first, state: readState(reel.start) }];
  }

  // The state once `step` is done, and that step's batch. The state is good until the next call.
  at(step) {
    if (this.now?.step === step) return this.now;
    const checkpoint = this.checkpoints.findLast(({ before }) => before <= step);
    const goOn = this.now && checkpoint.before <= this.now.step + 1 && this.now.step < step;
    const state = goOn ? this.now.state : copyState(checkpoint.state);
    let unsaved = goOn ? this.now.unsaved : 0;
    let batch;
    for (let next = goOn ? this.now.step + 1 : checkpoint.before; next <= step; next++) {
      if (unsaved > Math.max(CHECKPOINT_EVENTS, state.device.num_touched) && next > this.checkpoints.at(-1).before) {
        this.checkpoints.push({ before: next, state: copyState(state) });
        unsaved = 0;
      }
      const { events } = this.reel.steps[next - this.first];
      for (const event of events) {
        if (next === step && event.event === "Computed") batch ??= batchOf(state, events.filter((e) => e.event === "Computed"));
        apply(state, event);
      }
      unsaved += events.length;
    }
    return (this.now = { ...this.reel.steps[step - this.first], step, state, unsaved, batch: batch ?? { rows: [], total: 0 } });
  }
}
