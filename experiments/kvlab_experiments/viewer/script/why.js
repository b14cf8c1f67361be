// Explanations: of the step, or of what is selected. All but a token's arithmetic come worded from Python.

const MOST_LINES = 60;

// From a token's position to its slot, in each layer group.
function address(frame, id, position) {
  const { size, state } = frame;
  const seq = state.sequences.get(id);
  if (!seq || position >= seq.tokens.length) return [`At this step, request ${id} has no token at position ${position}.`];
  const [token, index, offset] = [seq.tokens[position], Math.floor(position / size), position % size];
  const lead = `Position ${position} is ${token in frame.reel.pieces ? `“${frame.piece(token)}”` : `id ${token}`}.`;
  if (position >= seq.num_computed_tokens) return [lead, "It has no keys and values yet, so it has no slot."];
  const slots = state.pool.windows.map((_, group, all) => {
    const table = all.length > 1 ? `The table of group ${group}` : "The table";
    const block = seq.tables.get(entryKey(false, group, index))?.name;
    if (block) return `${table} maps ${index} to block ${block}, so its slot is ${block} * ${size} + ${offset} = ${block * size + offset}.`;
    return `${table} has no device block for it: it ${seq.tables.has(entryKey(true, group, index)) ? "is swapped out" : "has left the window"}.`;
  });
  return [lead, `Its logical block is ${position} // ${size} = ${index}, and its offset is ${offset}.`, ...slots];
}

// Each line with the step to look at, and what to select there if that differs, latest first.
function explanation(frame) {
  const { kind, id, position } = frame.selection;
  if (kind === "token") return address(frame, id, position).map((text) => [text, null]);
  const story = (frame.reel.stories[frame.select] ?? []).filter(([, step]) => step <= frame.step).slice(-MOST_LINES).reverse();
  const miss = frame.reel.misses[frame.select]?.findLast(([step]) => step <= frame.step);
  const known = frame.reel.first === 0 || frame.reel.told === frame.select;
  const nothing = kind === "block" ? "Nothing has used this block yet." : "It has not started yet.";
  const end = known ? (story.length ? [] : [[nothing, null]]) : [[`What came before step ${count(frame.reel.first)} is not at hand.`, null]];
  return [...(miss ? [miss[1]] : []), ...story, ...end];
}

function whyPanel(frame) {
  const { kind, id, position } = frame.selection;
  if (!kind) {
    const lines = frame.story.length ? frame.story : ["No block changed hands."];
    return panel("story", "In this step", "or click anything to ask why", lines.map((line) => el("p", "", line)));
  }
  const link = (step, select) => step !== null && acting(el("button", "goto", `step ${step}`), { step, select: select ?? frame.select });
  const lines = explanation(frame).map(([text, step, select]) => el("p", "", link(step, select), visible(text)));
  const title = { block: `Block ${id}`, request: `Request ${id}`, token: `Token ${position} of request ${id}` }[kind];
  const detail = kind === "block" && el("p", "detail muted", describe(frame, id, 6));
  return panel("why", title, acting(el("button", "goto", "close"), { select: "" }), detail, lines);
}
