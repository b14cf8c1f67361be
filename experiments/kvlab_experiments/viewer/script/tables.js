// Requests with their block tables, and the batch that the runner saw.

// A browser draws this much within a frame or two. The panel says what it leaves out.
const [MOST_CARDS, HURRIED_CARDS] = [240, 54];
const MOST_ENTRIES = 16; // of one table
const MOST_GROUPS = 4;
const MOST_NAMES = 48;

function token(frame, id, seq, position) {
  const node = el("span", "token", visible(frame.piece(seq.tokens[position])));
  return selecting(frame, node, `token:${id}:${position}`);
}

// Of a long table: its two ends, and the selected block.
function shownEntries(frame, seq, group) {
  const entries = [...seq.tables.values()].filter((entry) => entry.group === group).sort((a, b) => a.index - b.index);
  const chosen = ({ name }) => frame.selection.kind !== "request" && frame.selection.blocks.has(name);
  return entries.filter((entry, i) => i < MOST_ENTRIES / 2 || i >= entries.length - MOST_ENTRIES / 2 || chosen(entry));
}

function table(frame, id, seq, group) {
  let next = 0;
  const cards = shownEntries(frame, seq, group).flatMap(({ index, name }) => {
    const gap = index > next && el("span", "gap", `${count(index - next)} ${next ? "not shown" : "left the window"}`);
    next = index + 1;
    const first = index * frame.size;
    const end = Math.min(first + Math.min(frame.size, MOST_TOKENS), seq.num_computed_tokens);
    // An element for each token is slow to draw, so only the card under the pointer and a selected one have them.
    const entry = `${id} ${group} ${index}`;
    const open = entry === frame.pointedAt || (frame.selection.kind === "token" && frame.selection.blocks.has(name));
    const text = open ? span(first, end).map((position) => token(frame, id, seq, position)) : textOf(frame, seq.tokens.slice(first, end));
    const contents = (block) => [
      el("span", "head", el("span", "", `${index} → `, el("b", "", name)), refs(block)),
      el("span", first < seq.num_cached_tokens ? "text hit" : "text", text),
    ];
    return [gap, acting(blockElement(frame, name, "card", contents), { entry })];
  });
  const { windows } = frame.state.pool;
  const kind = windows[group] ? `window ${windows[group]}` : "full";
  const label = (windows.length > 1 || windows[group]) && el("span", "group", term("group"), ` ${group}, ${kind}`);
  return el("div", "table", label, cards);
}

function pending(frame, id, seq) {
  const uncomputed = seq.length - seq.num_computed_tokens;
  if (!uncomputed || !seq.tables.size) return null;
  return el("span", "pending muted", term("no KV yet"), ": ", uncomputed === 1 ? token(frame, id, seq, seq.length - 1) : `${count(uncomputed)} tokens`);
}

const nameButton = (frame, id, label) => selecting(frame, el("button", "name", label), `request:${id}`, frame.selection.sequences.includes(id));

function sequence(frame, id, seq) {
  const cached = seq.num_cached_tokens === null ? "" : `, ${count(seq.num_cached_tokens)} cached`;
  const text = seq.tables.size || seq.text ? el("span", "answer", el("span", "", visible(seq.text.slice(-300)))) : el("span", "prompt", textOf(frame, seq.tokens));
  const about = [term(seq.status, `status ${seq.status}`), muted(counted(seq.num_prompt_tokens, "prompt tokens") + cached)];
  const head = el("div", "line", nameButton(frame, id, `Request ${id}`), about, text, pending(frame, id, seq));
  const groups = seq.tables.size ? frame.state.pool.windows.length : 0;
  const tables = span(0, Math.min(groups, MOST_GROUPS)).map((group) => table(frame, id, seq, group));
  const node = el("div", "sequence", head, tables, more(groups, tables.length, "groups"));
  node.dataset.sequence = id;
  return node;
}

function tablesPanel(frame) {
  const all = [...frame.state.sequences].sort(([, a], [, b]) => !a.tables.size - !b.tables.size);
  const groups = Math.min(frame.state.pool.windows.length, MOST_GROUPS);
  let room = frame.hurried ? HURRIED_CARDS : MOST_CARDS;
  const shown = all.filter(([, seq]) => room > 0 && ((room -= Math.max(2, Math.min(seq.tables.size, groups * MOST_ENTRIES))), true));
  let rest = all.slice(shown.length);
  const chosen = rest.find(([id]) => frame.selection.sequences.includes(id));
  if (chosen && !shown.some(([id]) => frame.selection.sequences.includes(id))) {
    shown.unshift(chosen);
    rest = rest.filter((other) => other !== chosen);
  }
  const names = rest.slice(0, MOST_NAMES).map(([id, seq]) => nameButton(frame, id, seq.status === "running" ? id : `${id} (${seq.status})`));
  const others = rest.length > 0 && el("div", "others", muted("Click one of the others to see it:"), names, more(rest.length + frame.reel.start.unlisted, names.length, "requests"));
  const hint = ["logical → physical block, ×", term("ref count"), ", and its tokens; those that hit are underlined"];
  return panel("tables", "Block tables", hint, shown.map((entry) => sequence(frame, ...entry)), others, !all.length && muted("No request is live."));
}

function batchPanel(frame) {
  const { rows, total } = frame.batch;
  const column = (className, ...values) => el("div", `column ${className}`, values.map((value) => el("span", "", value)));
  const columns = rows.map(({ seq, token, position, slots }) =>
    selecting(frame, column("", seq, visible(frame.piece(token)), position, slots.slice(0, MOST_GROUPS).join(" ")), `token:${seq}:${position}`),
  );
  const padding = span(total, frame.bucket).map(() => column("padding muted", "padding", "·", 0, -1));
  const how = frame.bucket ? `replayed in the bucket of ${frame.bucket}` : "with no graph";
  const labels = column("labels muted", "request", "token", term("position"), term("slot"));
  const hint = `the runner's input in this step: ${counted(total, "rows")}, ${how}`;
  return panel("batch", "Batch", hint, el("div", "columns", labels, columns, more(total, rows.length, "rows"), padding));
}
