// Joins the viewer to Streamlit. The viewer moves by itself, and tells Python where it is: at once if it
// needs another reel, and otherwise at rest, for the charts and the address bar.

const REST_MS = 250;
const ASK_AGAIN_MS = 1500;

function connect(parent, { place: opening, linked }) {
  const link = { sent: JSON.stringify({ ...opening, need: true }), askedAt: 0 };
  const report = (place, need) => {
    if (!link.viewer.node.isConnected) return;
    link.moved ||= place.step !== opening.step || place.select !== opening.select;
    if (linked && link.moved) showInAddress(place);
    const message = { ...place, need, whole: link.viewer.panes.every((pane) => pane.whole) };
    if (JSON.stringify(message) === link.sent && !need) return;
    [link.sent, link.askedAt] = [JSON.stringify(message), need ? Date.now() : 0];
    link.send({ ...message, time: Date.now() });
  };
  link.viewer = new Viewer(parent, opening, (place, need) => {
    clearTimeout(link.timer);
    const wait = need ? Math.max(0, link.askedAt + ASK_AGAIN_MS - Date.now()) : REST_MS;
    link.timer = setTimeout(report, wait, place, need);
  });
  return link;
}

function showInAddress(place) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(place)) {
    if (value === null || value === "") address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  if (address.href !== location.href) history.replaceState(history.state, "", address);
}

export default function ({ data, parentElement, setStateValue }) {
  const link = (parentElement.link ??= connect(parentElement, data));
  link.send = (message) => setStateValue("at", message);
  if (data.runs.some((run) => run.reel)) link.askedAt = 0;
  if (link.viewer.place.step === null && !data.live) link.viewer.place = data.place; // the run has just ended
  link.viewer.load(data);
}
