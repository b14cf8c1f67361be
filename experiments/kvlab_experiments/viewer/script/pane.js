// One run's panels. A viewer has one pane, or two side by side.

const CATCH_UP_MS = 150;
const PANELS = {
  pool: (frame, pane) => tierPanel(frame, false, pane.zooms),
  why: (frame) => whyPanel(frame),
  host: (frame, pane) => frame.state.host.num_blocks > 0 && tierPanel(frame, true, pane.zooms),
  tables: (frame) => tablesPanel(frame),
  chains: (frame) => chainsPanel(frame),
  queue: (frame) => queuePanel(frame),
  batch: (frame) => frame.figures && batchPanel(frame),
};

class Pane {
  constructor(go) {
    this.node = el("div", "view");
    this.zooms = [[], []]; // for the pool and the host tier, the ranges zoomed into
    // A live view changes between a press and its release, so the press itself acts.
    this.node.onpointerdown = (event) => event.button === 0 && this.act(event.target, go);
    this.node.onclick = (event) => event.detail === 0 && this.act(event.target, go); // from the keyboard
    this.node.onpointerover = ({ target }) => {
      const block = target.closest("[data-block]");
      if (!block) return;
      if (block.dataset.entry && block.dataset.entry !== this.pointedAt) {
        this.pointedAt = block.dataset.entry;
        if (this.has(this.drawn[0])) this.draw(...this.drawn);
      }
      block.title = `Block ${block.dataset.block}: ${describe(this.frame, block.dataset.block, 32)}`;
    };
  }

  load(run) {
    this.run = run;
    if (run.reel) this.tape = new Tape(run.reel);
  }

  // A run that is shorter than its neighbour stays at its end.
  ownStep(step) {
    return Math.min(step, this.run.last);
  }

  has(step) {
    return this.tape?.first <= this.ownStep(step) && this.ownStep(step) <= this.tape.last;
  }

  get whole() {
    return this.tape?.first === 0 && this.tape.last === this.run.last;
  }

  canExplain(select) {
    return this.tape.first === 0 || this.tape.reel.told === select || !/^(block|request):/.test(select);
  }

  act(target, go) {
    const { step, select, zoom, save } = target.closest("button[data-step], [data-select], [data-zoom], [data-save]")?.dataset ?? {};
    if (step !== undefined) go({ step: Number(step), select });
    else if (select !== undefined) go({ select: select === this.frame.select ? "" : select });
    else if (save) savePicture(target.closest("section"), save, this.frame.step);
    else if (zoom) {
      const [host, ...range] = zoom.split(" ").map(Number);
      if (range.length) this.zooms[host].push(range);
      else this.zooms[host].pop();
      go({});
    }
  }

  // In a hurry, the panels below the screen wait until the timeline rests.
  draw(step, select, panels = Object.keys(PANELS), hurried = false) {
    const frame = (this.frame = new Frame(this.tape, this.ownStep(step), select));
    Object.assign(frame, { hurried, pointedAt: this.pointedAt });
    this.drawn = [step, select, panels];
    const figures = frame.line
      ? [muted(`line ${frame.line[0]}`), el("code", "", frame.line[1])]
      : frame.figures.map(([value, label]) => el("span", "", el("b", "", value), " ", term(label, "", agreeing(value, label))));
    const below = (panel) => {
      const old = hurried && this.node.querySelector(`:scope > .${panel}`);
      return old && old.getBoundingClientRect().top > innerHeight && old;
    };
    const parts = panels.map((panel) => below(panel) || PANELS[panel](frame, this)).filter(Boolean);
    this.node.dataset.step = frame.step;
    morphChildren(this.node, [el("div", "figures", this.run.label && el("b", "label", this.run.label), figures), ...parts]);
    clearTimeout(this.rest);
    if (hurried) this.rest = setTimeout(() => this.has(step) && this.draw(step, select, panels), CATCH_UP_MS);
  }
}
