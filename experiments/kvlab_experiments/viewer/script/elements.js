// What all panels are made of. Text goes in as text nodes only, so a prompt can never become markup.

const STATES = { shared: "shared", used: "in use", cached: "cached", empty: "empty" };
const MOST_TOKENS = 48; // of one block

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}

// Makes `old` equal to `fresh` by the fewest changes, so that little is laid out again and scrolling stays put.
function morph(old, fresh) {
  if (old === fresh || old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old instanceof Text) return (old.data = fresh.data);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  morphChildren(old, [...fresh.childNodes]);
}

function morphChildren(parent, children) {
  const olds = [...parent.childNodes];
  children.forEach((child, i) => (olds[i] ? morph(olds[i], child) : parent.append(child)));
  for (const old of olds.slice(children.length)) old.remove();
}

// The viewer listens for these: `select`, `step`, `zoom` or `save`.
function acting(node, action) {
  Object.assign(node.dataset, action);
  return node;
}

function selecting(frame, node, select, lit = select === frame.select) {
  if (lit) node.classList.add("selected");
  return acting(node, { select });
}

const NUMBERS = new Intl.NumberFormat("en-US");
const count = (number) => NUMBERS.format(number);
const agreeing = (number, words) => (`${number}` === "1" ? words.replace(/\b(block|slot|token|row|group|request)s\b/, "$1") : words);
const counted = (number, words) => `${count(number)} ${agreeing(number, words)}`;
const visible = (text) => text.replace(/\n/g, "↵").replace(/[\x00-\x1f\x7f\ufffd]/g, "·");
const muted = (...children) => el("span", "muted", ...children);
const more = (total, shown, what) => total > shown && muted(`and ${counted(total - shown, `more ${what}`)}`);
const textOf = (frame, tokens) => visible(tokens.slice(0, MOST_TOKENS).map((token) => frame.piece(token)).join(""));
const refs = (block) => block.refs > 0 && el("span", "refs", `×${block.refs}`);

function panel(name, title, hint, ...body) {
  const saves = ["SVG", "PNG"].map((format) => acting(el("button", "goto", format), { save: format }));
  const head = el("header", "", el("b", "", term(title)), muted(hint), el("span", "saves", saves));
  const node = el("section", name, head, el("div", "body", ...body));
  node.dataset.panel = name;
  return node;
}

// Every picture of a block carries its name, which is all that links the views.
function blockElement(frame, name, className, contents) {
  const block = frame.block(name);
  const node = el("button", [className, "block", block.state, ...frame.marksOf(name)].join(" "), contents(block));
  node.dataset.block = name;
  if (block.fill < frame.size) node.style.setProperty("--fill", `${(100 * block.fill) / frame.size}%`);
  return selecting(frame, node, `block:${name}`, frame.selection.blocks.has(name));
}

const cell = (frame, name) => blockElement(frame, name, "cell", (block) => [name, refs(block)]);

function describe(frame, name, digits) {
  const block = frame.block(name);
  const parts = [`${STATES[block.state]}, ref count ${block.refs}`];
  if (frame.marks.has(name)) parts.push(`${frame.marksOf(name).join(" and ")} in this step`);
  if (block.refs) parts.push(`held by ${block.owners.slice(0, 12).map(({ id }) => id).join(", ")}${block.refs > 12 ? ", …" : ""}`);
  parts.push(`${block.fill} of ${counted(frame.size, "slots filled")}`);
  if (block.hash) parts.push(`hash ${block.hash.slice(0, digits)}`, `parent ${block.parent?.slice(0, 6) ?? "none"}`);
  return parts.join(", ") + (block.tokens.length ? `: “${textOf(frame, block.tokens)}”` : ".");
}
