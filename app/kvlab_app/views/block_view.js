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
  Object.assign(node.dataset, { block: name, select: `block:${name}` });
  node.classList.toggle("selected", frame.selection.blocks.includes(name));
  node.style.setProperty("--fill", `${(100 * block.fill) / frame.block_size}%`);
  node.title = describe(frame, name);
  return node;
}

function describe(frame, name, whole = true) {
  const block = frame.blocks[name];
  const parts = [`${whole ? `Block ${name}: ` : ""}${STATES[block.state]}, ref count ${block.refs}`];
  if (frame.marks[name]) parts.push(`${frame.marks[name].join(" and ")} in this step`);
  if (block.owners.length) parts.push(`held by ${block.owners.join(", ")}`);
  parts.push(`${block.fill} of ${frame.block_size} slots filled`);
  if (block.hash) parts.push(`hash ${block.hash.slice(0, whole ? 32 : 6)}`, `parent ${block.parent?.slice(0, 6) ?? "none"}`);
  return parts.join(", ") + (whole && block.fill ? `. “${visible(block.pieces.join(""))}”` : ".");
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

function token(frame, seq, position, piece) {
  const node = el("span", position < seq.cached_tokens ? "token hit" : "token", visible(piece));
  node.dataset.select = `token:${seq.id}:${position}`;
  node.classList.toggle("selected", node.dataset.select === frame.selection.name);
  return node;
}

function table(frame, seq, { group, window, entries }) {
  let next = 0;
  const cards = entries.flatMap(([index, name]) => {
    const block = frame.blocks[name];
    const gap = index > next && el("span", "gap", `${index - next} ${next ? "not shown" : "left the window"}`);
    next = index + 1;
    const head = el("span", "head", el("span", "", `${index} → `, el("b", "", name)), refs(block));
    const tokens = block.pieces.map((piece, offset) => token(frame, seq, index * frame.block_size + offset, piece));
    return [gap, blockElement(frame, name, "card", head, el("span", "text", tokens))];
  });
  const kind = window ? `window ${window}` : "full";
  const label = (seq.num_groups > 1 || window) && el("span", "group", `group ${group}, ${kind}`);
  const pending = seq.uncomputed === 1 ? token(frame, seq, seq.length - 1, seq.last_piece) : `${count(seq.uncomputed)} tokens`;
  return el("div", "table", label, cards, seq.uncomputed > 0 && el("span", "pending muted", pending, el("br", ""), "no KV yet"));
}

function sequence(frame, seq) {
  const prompt = `${count(seq.prompt_tokens)} prompt tokens` + (seq.cached_tokens !== null ? `, ${count(seq.cached_tokens)} cached` : "");
  const about = el("span", "muted", prompt);
  const name = el("button", "name", `Request ${seq.id}`);
  name.dataset.select = `request:${seq.id}`;
  name.classList.toggle("selected", frame.selection.sequences.includes(seq.id));
  const answer = el("span", "answer", el("span", "", visible(seq.text)));
  const head = el("div", "line", name, el("span", `status ${seq.status}`, seq.status), about, answer);
  const tables = seq.tables.map((data) => table(frame, seq, data));
  const node = el("div", "sequence", head, tables, tables.length > 0 && more(seq.num_groups, tables.length, "groups"));
  node.dataset.sequence = seq.id;
  return node;
}

function tables(frame) {
  const rows = frame.sequences.map((seq) => sequence(frame, seq));
  const rest = rows.length ? more(frame.num_sequences, rows.length, "requests") : el("span", "muted", "No request is live.");
  return panel("tables", "Block tables", "logical → physical block, ×ref count, and its tokens; those that hit are underlined", rows, rest);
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

function batch(frame) {
  const { rows, num_rows: total, bucket } = frame.batch;
  const column = (className, ...values) => el("div", `column ${className}`, values.map((value) => el("span", "", value)));
  const columns = rows.map(([seq, piece, position, slot]) => {
    const node = column("", seq, visible(piece), position, slot);
    node.dataset.select = `token:${seq}:${position}`;
    node.classList.toggle("selected", node.dataset.select === frame.selection.name);
    return node;
  });
  const padding = Array.from({ length: Math.max(0, bucket - total) }, () => column("padding muted", "padding", "·", 0, -1));
  const how = bucket ? `replayed in the bucket of ${bucket}` : "run eagerly";
  const labels = column("labels muted", "request", "token", "position", "slot");
  const hint = `the runner's input in this step: ${count(total)} row${total === 1 ? "" : "s"}, ${how}`;
  return panel("batch", "Batch", hint, el("div", "columns", labels, columns, more(total, rows.length, "rows"), padding));
}

function story(frame) {
  const lines = frame.story.length ? frame.story : ["No block changed hands."];
  return panel("story", "In this step", "or click anything to ask why", lines.map((line) => el("p", "", line)));
}

function title(selection) {
  const [kind, name, position] = selection.split(":");
  return { block: `Block ${name}`, request: `Request ${name}`, token: `Token ${position} of request ${name}` }[kind];
}

function why(frame) {
  const { name, blocks, lines } = frame.selection;
  const rows = lines.map(([text, step]) => {
    const link = step !== null && el("button", "goto", `step ${step}`);
    if (link) link.dataset.step = step;
    return el("p", "", link, visible(text));
  });
  const known = name.startsWith("block:") && frame.blocks[blocks[0]];
  const hint = el("button", "goto", "close");
  hint.dataset.select = "";
  return panel("why", title(name), hint, known && el("p", "detail muted", describe(frame, blocks[0], false)), rows);
}

function listen(root, frame, ask) {
  const act = (target) => {
    const { step, select } = target.closest("button[data-step], [data-select]")?.dataset ?? {};
    if (step !== undefined) ask({ step: Number(step) });
    else if (select !== undefined) ask({ select: select === frame.selection.name ? "" : select });
  };
  // A live view is redrawn between a press and its release, so the press itself acts.
  root.onpointerdown = (event) => event.button === 0 && act(event.target);
  root.onkeyup = (event) => event.key === "Enter" && act(event.target);
  let wanted = frame.step;
  const onKey = (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const taken = event.target.closest("input, textarea, canvas, [role=slider], [role=combobox]");
    if (move && !taken && !event.altKey && !event.metaKey && root.isConnected) ask({ step: (wanted += move) });
  };
  root.stopListening?.();
  document.addEventListener("keydown", onKey);
  root.stopListening = () => document.removeEventListener("keydown", onKey);
}

export default function ({ data: frame, parentElement, setTriggerValue }) {
  const root = parentElement.querySelector(".view") ?? parentElement.appendChild(el("div", "view"));
  const bodies = () => [...root.querySelectorAll(".body")];
  const scrolled = bodies().map((body) => [body.scrollLeft, body.scrollTop]);
  root.dataset.step = frame.step;
  root.replaceChildren(
    el("div", "figures", frame.figures.map(([value, label]) => el("span", "", el("b", "", value), ` ${label}`))),
    tier(frame, "pool", "Pool", frame.pool),
    frame.selection.name ? why(frame) : story(frame),
    ...(frame.host ? [tier(frame, "host", "Host tier", frame.host)] : []),
    tables(frame),
    chains(frame),
    freeQueue(frame),
    batch(frame),
  );
  bodies().forEach((body, i) => scrolled[i] && body.scrollTo(...scrolled[i]));
  listen(root, frame, (request) => setTriggerValue("request", request));
}
