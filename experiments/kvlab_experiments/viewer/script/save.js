// A panel as a picture: plain SVG shapes and text, which slide and drawing programs can open.

const PNG_SCALE = 3;
const MOST_PIXELS = 32_000; // along one side of a canvas

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, typeof value === "number" ? +value.toFixed(2) : value);
  node.append(...children);
  return node;
}

// A projected slide is zoomed. Rectangles include that, but font sizes and scroll widths do not.
const zoomOf = (node) => node.currentCSSZoom ?? 1;

// A computed colour can be in any notation, so it is painted over the page's background and read back.
function colourReader(background) {
  const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  return (colour, alpha = 1) => {
    for (const [fillStyle, globalAlpha] of [[background, 1], [colour, alpha]]) Object.assign(context, { fillStyle, globalAlpha }).fillRect(0, 0, 1, 1);
    return `#${[...context.getImageData(0, 0, 1, 1).data.slice(0, 3)].map((byte) => byte.toString(16).padStart(2, "0")).join("")}`;
  };
}

function boxShapes(node, style, colour) {
  const { x, y, width, height } = node.getBoundingClientRect();
  const box = { x, y, width, height, rx: parseFloat(style.borderRadius) || 0 };
  const frameOf = (stroke, thickness, more) => svg("rect", { ...box, fill: "none", stroke, "stroke-width": thickness, ...more });
  const shapes = [];
  if (style.backgroundColor !== "rgba(0, 0, 0, 0)") shapes.push(svg("rect", { ...box, fill: colour(style.backgroundColor) }));
  if (node.matches(".block.cached")) shapes.push(svg("rect", { ...box, fill: "url(#cached)" }));
  else if (node.matches(".block.used, .block.shared")) {
    const share = parseFloat(node.style.getPropertyValue("--fill") || 100) / 100;
    shapes.push(svg("rect", { ...box, width: width * share, fill: colour(style.borderTopColor, 0.24) }));
  }
  const border = parseFloat(style.borderTopWidth);
  if (border) shapes.push(frameOf(colour(style.borderTopColor), border, style.borderTopStyle === "dashed" ? { "stroke-dasharray": "3 2" } : {}));
  if (node.matches(".evicted, .copied")) shapes.push(frameOf("#d6336c", 2));
  if (node.matches(".selected") && style.outlineStyle !== "none") shapes.push(frameOf(colour(style.outlineColor), 3));
  return shapes;
}

// One element for each line that the browser has broken a text into, less what a card or a line cuts off.
function textShapes(node, style, colour) {
  const clip = node.parentElement.closest(".card, .answer, .prompt")?.getBoundingClientRect();
  const [range, lines] = [new Range(), []];
  let offset = 0;
  for (const character of node.data) {
    range.setStart(node, offset);
    range.setEnd(node, (offset += character.length));
    const box = range.getBoundingClientRect();
    if (!box.width || (clip && (box.bottom > clip.bottom + 2 || box.left < clip.left - 1 || box.right > clip.right + 1))) continue;
    if (Math.abs(lines.at(-1)?.box.top - box.top) < 2) Object.assign(lines.at(-1), { text: lines.at(-1).text + character, right: box.right });
    else lines.push({ box, text: character, right: box.right });
  }
  const font = { "font-family": style.fontFamily, "font-size": parseFloat(style.fontSize) * zoomOf(node.parentElement), "font-weight": style.fontWeight, fill: colour(style.color) };
  if (node.parentElement.closest(".hit")) font["text-decoration"] = "underline";
  const place = ({ box, right }) => ({ x: box.left, y: box.bottom - 0.24 * box.height, textLength: right - box.left, lengthAdjust: "spacingAndGlyphs" });
  return lines.map((line) => svg("text", { ...place(line), ...font, "xml:space": "preserve" }, line.text.toWellFormed()));
}

function picture(section) {
  section.classList.add("whole");
  const background = getComputedStyle(section).backgroundColor;
  const colour = colourReader(background);
  const shapes = (node) => {
    if (node instanceof Text) return textShapes(node, getComputedStyle(node.parentElement), colour);
    return node.checkVisibility() ? [...boxShapes(node, getComputedStyle(node), colour), ...[...node.childNodes].flatMap(shapes)] : [];
  };
  const stripes = { id: "cached", width: 7, height: 7, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  const pattern = svg("pattern", stripes, svg("rect", { width: 4, height: 7, fill: colour("#2fa37c", 0.24) }));
  const { x, y, height } = section.getBoundingClientRect();
  const size = { width: Math.ceil(section.scrollWidth * zoomOf(section)) + 8, height: height + 2 };
  const paper = svg("rect", { x: x - 1, y: y - 1, ...size, fill: colour(background) });
  const root = svg("svg", { ...size, viewBox: `${x - 1} ${y - 1} ${size.width} ${size.height}` }, svg("defs", {}, pattern), paper, ...shapes(section));
  section.classList.remove("whole");
  return new Blob([new XMLSerializer().serializeToString(root)], { type: "image/svg+xml" });
}

async function savePicture(section, format, step) {
  let blob = picture(section);
  if (format === "PNG") {
    const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
    await image.decode();
    const scale = Math.min(PNG_SCALE, MOST_PIXELS / Math.max(image.width, image.height));
    const canvas = new OffscreenCanvas(scale * image.width, scale * image.height);
    canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
    blob = await canvas.convertToBlob();
  }
  Object.assign(el("a"), { href: URL.createObjectURL(blob), download: `${section.dataset.panel}-step-${step}.${format.toLowerCase()}` }).click();
}
