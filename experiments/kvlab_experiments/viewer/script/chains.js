// The hash tree, a branch to a row. A row goes on through each block's first child.

const [MOST_LINKS, HURRIED_LINKS] = [320, 64];

function chainRows(frame) {
  const nodes = new Map();
  frame.state.device.cached.forEach((node) => node.hash && nodes.set(node.hash, node));
  const children = new Map();
  nodes.forEach((node) => {
    const parent = nodes.has(node.parent) ? node.parent : null;
    (children.get(parent) ?? children.set(parent, []).get(parent)).push(node);
  });
  // Of two branches the later comes first, since that is where the run is now.
  const stack = children.get(null) ?? [];
  const rows = [];
  while (stack.length) {
    let node = stack.pop();
    const row = { depth: node.depth, start: node.parent === null ? "" : nodes.has(node.parent) ? "↳" : "…", nodes: [node] };
    while (children.has(node.hash)) {
      const branches = children.get(node.hash);
      node = branches.pop();
      for (const branch of branches) stack.push(branch);
      row.nodes.push(node);
    }
    rows.push(row);
  }
  return rows;
}

function chainsPanel(frame) {
  let rows = chainRows(frame);
  const lit = (row) => row.nodes.some(({ block }) => frame.selection.blocks.has(`${block}`));
  const total = frame.state.device.cached.size;
  if (total > MOST_LINKS && rows.some(lit)) rows = rows.filter(lit);
  const room = frame.hurried ? HURRIED_LINKS : MOST_LINKS;
  let shown = 0;
  const drawn = [];
  for (const { depth, start, nodes } of rows) {
    if (shown >= room) break;
    const links = nodes.slice(0, room - shown).flatMap(({ block, hash }, i) => [
      i > 0 && el("i", "wire"),
      blockElement(frame, `${block}`, "link", () => [el("b", "", `${block}`), hash.slice(0, 6)]),
    ]);
    shown += links.length / 2;
    drawn.push(el("div", "chain", el("span", "start", start), links));
    drawn.at(-1).style.setProperty("--depth", start === "…" ? Math.min(depth, 1) : depth);
  }
  const rest = total ? more(total, shown, "blocks") : muted("No block is cached.");
  return panel("chains", "Hash chains", "a full block's hash covers its tokens and its parent's hash", drawn, rest);
}
