// The timeline. It keeps the place, a step and a selection, and has each pane draw it.

const PLAY_MS = 150;
const JUMPS = { eviction: "Eviction", preemption: "Preemption", copy: "Copy", miss: "Miss" };

class Viewer {
  // `onMove` hears of each new place, and whether the reels at hand lack something of it. If `quiet`, it hears only of those.
  constructor(parent, place, onMove) {
    Object.assign(this, { place, onMove, panes: [] }); // a step of null follows a live run
    this.node = parent.appendChild(el("div", "viewer", this.makeControls(), (this.terms = glossary()), (this.stage = el("div", "stage"))));
    this.terms.hidden = true;
    const onKey = (event) => {
      if (!this.node.isConnected) return document.removeEventListener("keydown", onKey);
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const taken = event.composedPath()[0].closest?.("input, textarea, canvas, [role=slider], [role=combobox], [role=tab]");
      if (move && !taken && !event.altKey && !event.metaKey) this.move(move);
    };
    document.addEventListener("keydown", onKey);
  }

  // data: {runs: [{first, last, label, reel}], live, panels, compact, quiet, jump: {label, about, step, select}}
  load(data) {
    this.data = data;
    data.runs.forEach((run, i) => {
      this.panes[i] ??= new Pane((change) => this.go(change));
      if (!this.panes[i].node.isConnected) this.stage.append(this.panes[i].node);
      this.panes[i].load(run);
    });
    this.stage.classList.toggle("pair", data.runs.length > 1);
    this.node.classList.toggle("compact", Boolean(data.compact));
    this.first = Math.min(...data.runs.map((run) => run.first));
    this.last = Math.max(...data.runs.map((run) => run.last));
    this.go({});
  }

  get step() {
    return this.place.step ?? this.last;
  }

  go(change, hurried = false) {
    const { step, select } = { ...this.place, ...change };
    this.place = { step: step === null ? null : Math.max(this.first, Math.min(step, this.last)), select };
    const ready = this.panes.every((pane) => pane.has(this.step));
    this.stage.classList.toggle("waiting", !ready);
    if (ready) for (const pane of this.panes) pane.draw(this.step, select, this.data.panels, hurried);
    this.showControls();
    const lacking = !ready || !this.panes.every((pane) => pane.canExplain(select));
    if (lacking || !this.data.quiet) this.onMove(this.place, lacking);
  }

  move(steps) {
    this.go({ step: this.step + steps });
  }

  play(on) {
    clearInterval(this.timer);
    const tick = () => {
      if (!this.node.isConnected || this.step >= this.last) this.play(false);
      else if (!this.stage.matches(".waiting")) this.move(1);
    };
    this.timer = on ? setInterval(tick, PLAY_MS) : null;
    this.go(on && this.step === this.last ? { step: this.first } : {});
  }

  // The next of a kind in any pane. After the last comes the first again.
  landmark(kind) {
    const all = this.panes.flatMap((pane) => pane.tape?.reel.landmarks[kind] ?? []);
    const known = all.filter(([step]) => this.first <= step && step <= this.last).sort((a, b) => a[0] - b[0]);
    const [step, select] = known.find(([step]) => step > this.step) ?? known[0] ?? [];
    return select && { step, select };
  }

  makeControls() {
    const button = (label, title, onclick) => Object.assign(el("button", "", label), { title, onclick });
    const slider = Object.assign(el("input"), { type: "range", ariaLabel: "Step", oninput: () => this.go({ step: slider.valueAsNumber }, true) });
    this.controls = {
      follow: button("Rewind", "Stop the view while the run goes on, or follow it again.", () => this.go({ step: this.place.step === null ? this.step : null })),
      play: button("Play", "", () => this.play(!this.timer)),
      back: button("Back", "Or the left arrow key.", () => this.move(-1)),
      next: button("Next", "Or the right arrow key.", () => this.move(1)),
      slider,
      position: el("span", "position"),
      jump: button("", "", () => this.go(this.data.jump)),
      ...Object.fromEntries(Object.entries(JUMPS).map(([kind, label]) => [kind, button(label, "", () => this.go(this.landmark(kind)))])),
      terms: button("Terms", "What the words here mean.", () => (this.terms.hidden = !this.terms.hidden)),
    };
    return el("div", "controls", Object.values(this.controls));
  }

  showControls() {
    const { follow, play, slider, position, jump } = this.controls;
    const say = (node, text) => node.textContent === text || (node.textContent = text);
    say(follow, this.place.step === null ? "Rewind" : "Follow live");
    say(play, this.timer ? "Pause" : "Play");
    say(position, `step ${count(this.step)} of ${count(this.last)}`);
    say(jump, this.data.jump?.label ?? "");
    [follow.hidden, play.hidden, jump.hidden] = [!this.data.live, this.place.step === null, !this.data.jump];
    Object.assign(slider, { min: this.first, max: this.last, value: this.step });
    for (const [kind, label] of Object.entries(JUMPS)) {
      const found = this.landmark(kind);
      Object.assign(this.controls[kind], { disabled: !found, title: `${found ? "Jump to the next" : "There is no"} ${kind}. ${TERMS[label]}` });
    }
  }
}

// In a file of its own, the place is kept after the # of the address.
function openPage(parent, data) {
  const stored = new URLSearchParams(location.hash.slice(1));
  const place = /^\d+$/.test(stored.get("step")) ? { step: Number(stored.get("step")), select: stored.get("select") ?? "" } : data.place;
  let timer;
  const remember = (place) => {
    clearTimeout(timer);
    if (location.protocol !== "about:") timer = setTimeout(() => history.replaceState(null, "", `#${new URLSearchParams(place)}`), 200);
  };
  new Viewer(parent, place, remember).load(data);
}
