// The pool, the host tier and the free queue. Many blocks are drawn in aggregate, a column for each stretch.

const MOST_CELLS = 128;
const COLUMNS = 64;
const ZOOM = 16;
const MOST_QUEUED = 48;

const span = (from, to) => Array.from({ length: Math.max(0, to - from) }, (_, i) => from + i);

// How many blocks are in each state, in each stretch of `width` blocks.
function tally(tier, from, to, width) {
  const columns = span(0, Math.ceil((to - from) / width)).map((i) => ({ shared: 0, used: 0, cached: 0, empty: Math.min(width, to - from - i * width) }));
  const add = (block, state) => {
    if (block < from || block >= to) return;
    const column = columns[Math.floor((block - from) / width)];
    column[state]++;
    column.empty--;
  };
  tier.refs.forEach((refs, block) => add(block, refs > 1 ? "shared" : "used"));
  tier.cached.forEach((_, block) => tier.refs.has(block) || add(block, "cached"));
  return columns;
}

function aggregate(frame, tier, host, from, to) {
  const width = Math.ceil((to - from) / COLUMNS);
  const columnsOf = (names) => new Set([...names].filter((name) => name.startsWith("h") === host).map((name) => Math.floor((name.replace("h", "") - from) / width)));
  const [lit, marked] = [columnsOf(frame.selection.blocks), columnsOf(frame.marks.keys())];
  const closer = Math.max(Math.ceil((to - from) / ZOOM), MOST_CELLS / 2);
  const columns = tally(tier, from, to, width).map((counts, i) => {
    const states = Object.keys(STATES).filter((state) => counts[state]);
    const parts = states.map((state) => Object.assign(el("i", `block ${state}`), { style: `flex: ${counts[state]}` }));
    const [first, node] = [from + i * width, el("button", `stretch ${lit.has(i) ? "selected" : ""} ${marked.has(i) ? "evicted" : ""}`, parts)];
    const listed = states.map((state) => `${count(counts[state])} ${STATES[state]}`).join(", ");
    node.title = `Blocks ${count(first)} to ${count(Math.min(to, first + width) - 1)}: ${listed}. Click to zoom in.`;
    const start = Math.max(from, Math.min(to - closer, first - Math.floor((closer - width) / 2)));
    return acting(node, { zoom: `${+host} ${start} ${start + closer}` });
  });
  return el("div", "stretches", columns);
}

function tierPanel(frame, host, zooms) {
  const tier = host ? frame.state.host : frame.state.device;
  const [from, to] = zooms[+host].at(-1) ?? [0, tier.num_blocks];
  const [counts] = tally(tier, 0, tier.num_blocks, tier.num_blocks);
  const key = Object.entries(STATES).map(([state, label]) => el("span", "key", el("i", `block ${state}`), `${count(counts[state])} `, term(label)));
  if (!host) key.push(el("span", "key", el("i", "block evicted"), "just evicted or copied"));
  const many = to - from > MOST_CELLS;
  const out = zooms[+host].length > 0 && acting(el("button", "goto", "zoom out"), { zoom: `${+host}` });
  const where = (many || out) && el("div", "where muted", out, `blocks ${count(from)} to ${count(to - 1)}`, many && "; click a column to zoom in");
  const blocks = many ? aggregate(frame, tier, host, from, to) : el("div", "cells", span(from, to).map((block) => cell(frame, blockName(host, block))));
  return panel(host ? "host" : "pool", host ? "Host tier" : "Pool", key, where, blocks);
}

function* freeQueue({ pool, device }) {
  for (let block = device.num_touched; block < device.num_blocks; block++) yield block;
  yield* device.empty;
  if (pool.policy !== "fifo") return yield* device.idle;
  for (const block of device.idle) if (!device.cached.has(block)) yield block;
  for (const block of device.cached.keys()) if (device.idle.has(block)) yield block;
}

function queuePanel(frame) {
  const { device, pool } = frame.state;
  if (pool.policy === "contiguous") return panel("queue", "Free queue", "", muted("There is none: a buddy allocator hands out whole runs."));
  const order = ["lru", "fifo"].includes(pool.policy) ? "next to be taken first" : `as released; ${pool.policy} has its own order`;
  const cells = [];
  for (const block of freeQueue(frame.state)) if (cells.push(cell(frame, `${block}`)) === MOST_QUEUED) break;
  const rest = cells.length ? more(device.num_blocks - device.refs.size, cells.length, "blocks") : muted("No block is free.");
  return panel("queue", "Free queue", order, el("div", "cells", cells, rest));
}
