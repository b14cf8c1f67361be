// Draws one frame (see frame.py). Text goes in as text nodes only, so a prompt can never become markup.

const STATES = { shared: "shared", used: "in use", cached: "cached", empty: "empty" };

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const count = (number) => number.toLocaleString("en-US");
const visible = (text) => text.replace(/\n/g, "↵").replace(/[\x00-\x1f\x7f]/g, "·");
const more = (total, shown, what) => total > shown && el("span", "muted", `and ${count(total - shown)} more ${what}`);

function panel(name, title, hint, ...body) {
  const head = el("header", "", el("b", "", title), el("span", "muted", hint));
  return el("section", name, head, el("div", "body", ...body));
}

// Every picture of a block carries its name, which is all that links the views.
function blockElement(frame, name, className, ...children) {
  const block = frame.blocks[name];
  const node = el("button", `block ${className} ${block.state} ${frame.marks[name]?.join(" ") ?? ""}`, ...children);
  Object.assign(node.dataset, { block: name, refs: block.refs, hash: block.hash ?? "" });
  node.style.setProperty("--fill", `${(100 * block.fill) / frame.block_size}%`);
  node.title = describe(frame, name);
  return node;
}

function describe(frame, name) {
  const block = frame.blocks[name];
  const parts = [`Block ${name}: ${STATES[block.state]}, ref count ${block.refs}`];
  if (frame.marks[name]) parts.push(`${frame.marks[name].join(" and ")} in this step`);
  if (block.owners.length) parts.push(`held by ${block.owners.join(", ")}`);
  parts.push(`${block.fill} of ${frame.block_size} slots filled`);
  if (block.hash) parts.push(`hash ${block.hash}`, `parent ${block.parent?.slice(0, 6) ?? "none"}`);
  return parts.join(", ") + (block.text ? `. “${visible(block.text)}”` : ".");
}

const refs = (block) => block.refs > 0 && el("span", "refs", `×${block.refs}`);
const cell = (frame, name) => blockElement(frame, name, "cell", name, refs(frame.blocks[name]));

function tier(frame, name, title, data) {
  const key = Object.entries(STATES).map(([state, label]) =>
    el("span", "key", el("i", `block ${state}`), `${count(data.counts[state])} ${label}`),
  );
  if (name === "pool") key.push(el("span", "key", el("i", "block evicted"), "just evicted or copied"));
  const cells = data.cells.map((block) => cell(frame, block));
  return panel(name, title, key, el("div", "cells", cells, more(data.size, cells.length, "blocks")));
}

function freeQueue(frame) {
  const cells = frame.free_queue.map((name) => cell(frame, name));
  const rest = frame.num_free ? more(frame.num_free, cells.length, "blocks") : el("span", "muted", "No block is free.");
  return panel("queue", "Free queue", "next to be taken first", el("div", "cells", cells, rest));
}

function table(frame, seq, { group, window, entries }) {
  let next = 0;
  const cards = entries.flatMap(([index, name]) => {
    const block = frame.blocks[name];
    const gap = index > next && el("span", "gap", `${index - next} ${next ? "not shown" : "left the window"}`);
    next = index + 1;
    const head = el("span", "head", el("span", "", `${index} → `, el("b", "", name)), refs(block));
    return [gap, blockElement(frame, name, "card", head, el("span", "text", visible(block.text)))];
  });
  const kind = window ? `window ${window}` : "full";
  return el("div", "table", (seq.num_groups > 1 || window) && el("span", "group", `group ${group}, ${kind}`), cards);
}

function sequence(frame, seq) {
  const prompt = `${count(seq.prompt_tokens)} prompt tokens` + (seq.miss ? `, ${count(seq.cached_tokens)} cached` : "");
  const about = el("span", "muted", prompt);
  about.title = seq.miss ? `No more were cached, because ${seq.miss}.` : "";
  const answer = el("span", "answer", el("span", "", visible(seq.text)));
  const head = el("div", "line", el("b", "", `Request ${seq.id}`), el("span", `status ${seq.status}`, seq.status), about, answer);
  const tables = seq.tables.map((data) => table(frame, seq, data));
  const node = el("div", "sequence", head, tables, tables.length > 0 && more(seq.num_groups, tables.length, "groups"));
  node.dataset.sequence = seq.id;
  return node;
}

function tables(frame) {
  const rows = frame.sequences.map((seq) => sequence(frame, seq));
  const rest = rows.length ? more(frame.num_sequences, rows.length, "requests") : el("span", "muted", "No request is live.");
  return panel("tables", "Block tables", "logical → physical block, ×ref count, and the tokens that it holds", rows, rest);
}

function chains(frame) {
  const starts = { root: "", branch: "↳", orphan: "…" };
  let shown = 0;
  const rows = frame.chains.map(({ depth, start, blocks }) => {
    shown += blocks.length;
    const links = blocks.map((name) => blockElement(frame, name, "link", el("b", "", name), frame.blocks[name].hash.slice(0, 6)));
    const row = el("div", "chain", el("span", "start", starts[start]), links);
    row.style.setProperty("--depth", start === "orphan" ? Math.min(depth, 1) : depth);
    return row;
  });
  const rest = rows.length ? more(frame.num_hashed, shown, "blocks") : el("span", "muted", "No block is cached.");
  return panel("chains", "Hash chains", "a full block's hash covers its tokens and its parent's hash", rows, rest);
}

function story(frame) {
  const lines = frame.story.length ? frame.story : ["Every new token fitted its last block, so no table changed."];
  return panel("story", "In this step", "", lines.map((line) => el("p", "", line)));
}

function select(root, frame) {
  const name = root.dataset.selected;
  for (const node of root.querySelectorAll("[data-block]")) node.classList.toggle("selected", node.dataset.block === name);
  root.querySelector(".detail").textContent = frame.blocks[name] ? describe(frame, name) : "Click a block to follow it through every view.";
}

export default function ({ data: frame, parentElement }) {
  const root = parentElement.querySelector(".view") ?? parentElement.appendChild(el("div", "view"));
  const bodies = () => [...root.querySelectorAll(".body")];
  const scrolled = bodies().map((body) => [body.scrollLeft, body.scrollTop]);
  root.dataset.step = frame.step;
  root.replaceChildren(
    el("div", "figures", frame.figures.map(([value, label]) => el("span", "", el("b", "", value), ` ${label}`))),
    tier(frame, "pool", "Pool", frame.pool),
    story(frame),
    ...(frame.host ? [tier(frame, "host", "Host tier", frame.host)] : []),
    tables(frame),
    el("div", "detail muted"),
    chains(frame),
    freeQueue(frame),
  );
  bodies().forEach((body, i) => scrolled[i] && body.scrollTo(...scrolled[i]));
  // A live view is redrawn between a press and its release, so the press itself selects.
  root.onpointerdown = root.onkeyup = (event) => {
    const name = event.target.closest("[data-block]")?.dataset.block;
    if (!name || (event.key && event.key !== "Enter")) return;
    root.dataset.selected = root.dataset.selected === name ? "" : name;
    select(root, frame);
  };
  select(root, frame);
}
