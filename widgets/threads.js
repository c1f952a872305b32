// The kernel explorer: steps, threads, arrays and one warp's requests, around one selection.
// A click pins the selection and tells Python. Hovering shows another for as long as the pointer stays.

import { choice, clamp, h, put, slider } from "./dom.js";
import { Flow, colorOf } from "./flow.js";
import { keepDrawn } from "./grid.js";
import { Launch } from "./launch.js";
import { accessRow, elementWords, shuffleRows, threadWords, variableWords } from "./readout.js";
import { request, requestCard } from "./requests.js";
import { shuffleCard } from "./shuffles.js";
import { h as sketch, patch } from "./sketch.js";
import { stepper } from "./stepper.js";

const COLORS = ["thread", "lane", "warp", "block", "iteration"];
const [MOST_EVENTS, MOST_ROWS, MOST_CARDS] = [64, 6, 4];
const LEGENDS = {
  thread: "A hue is a warp, and a shade is a lane.",
  lane: "Dark is lane 0. Where neighbours look alike, a warp's lanes are side by side.",
  warp: "A colour is a warp.",
  block: "A colour is a block.",
  iteration: "A hue is one pass through the loops, shaded along a vector.",
};

export class Threads {
  constructor(scene, host) {
    const launch = (this.launch = new Launch(scene.activity));
    Object.assign(this, { scene, host, hovered: null, painted: null, loopKey: null, asked: null });
    launch.replay = scene.replay;
    this.flow = new Flow(launch, scene.palette, () => this.state, {
      element: (panel, index) => this.hover(index && { element: { panel, index } }),
      thread: (thread) => this.hover(thread === null ? null : { thread }),
      pin: () => this.pin(),
    });
    const go = (phase, loops) =>
      host.select({ step: phase?.step ?? null, phase: phase?.kind ?? null, loops, element: null });
    this.steps = stepper(launch.phases, go, (phase) => this.loopsOf(phase).find((v) => !v.isLane && !v.isLate));
    this.colors = choice("Colour by", COLORS, (color) => host.select({ color }));
    this.block = slider("block", 0, launch.blocks - 1, (block) => host.select({ block, element: null }));
    this.thread = slider("thread", 0, launch.threads - 1, (thread) => host.select({ thread, element: null }), "–");
    [this.words, this.title, this.loops, this.legend] = [h("p.words"), h(".role"), h(".loops"), h("p.note")];
    [this.readout, this.warpTitle, this.cards] = [
      h(".readout", { "aria-live": "polite" }),
      h(".role"),
      h(".cards", { onpointerleave: () => this.hover(null) }),
    ];
    put(
      this.warpTitle,
      "one warp at a time",
      h("span.note", ` its ${launch.warp} lanes issue each instruction together`),
    );
    this.element = h(
      ".threads",
      { onkeydown: (event) => this.press(event) },
      this.steps,
      this.words,
      h(
        launch.threads > 1 ? ".top" : ".top.single",
        h(".strip", { hidden: launch.threads === 1 }, this.title, this.flow.strip.element),
        h(
          ".controls",
          h(".row", h("span.label", "colour by"), this.colors),
          launch.blocks > 1 && this.block,
          launch.threads > 1 && this.thread,
          this.loops,
        ),
      ),
      this.flow.element,
      this.legend,
      this.readout,
      this.warpTitle,
      this.cards,
    );
    this.readout.style.setProperty(
      "--rows",
      clamp(this.launch.touches.filter((touch) => touch.space !== "local").length, 3, MOST_ROWS),
    );
    this.element.explorer = this;
    keepDrawn(this.element, host, () => this.flow.grids);
    host.onSelect(this.element, () => this.update());
    this.update();
  }

  press({ key, target }) {
    if (target.matches("input, select")) return;
    if (key === "[" || key === "]") this.steps.by(key === "]" ? 1 : -1);
    if (key === "Escape") this.host.select({ thread: null, element: null, loops: {} });
  }

  hover(target) {
    const same = (a, b) => a?.thread === b?.thread && a?.event?.touch === b?.event?.touch && !a?.element && !b?.element;
    if (same(target, this.hovered)) return;
    this.hovered = target;
    this.update();
  }

  pin() {
    const { block, thread, element } = this.state;
    const pinned = element && {
      array: element.panel.array.name,
      index: element.index,
      written: element.panel.touches[0].isWrite,
    };
    const isPinned =
      thread === this.host.selection.thread &&
      JSON.stringify(pinned) === JSON.stringify(this.host.selection.element ?? null);
    this.host.select(isPinned ? { thread: null, element: null } : { block, thread, element: pinned });
  }

  /** The variables that can be set by hand in a phase: its loops, and what is known only at run time. */
  loopsOf(phase) {
    const { launch } = this;
    const parts = phase?.lanes ? [{ relation: phase.lanes }] : (phase ?? launch).touches;
    const found = parts.flatMap((part) => {
      const { variables, late } = part.relation;
      const lates = launch.replay ? [] : variables.slice(variables.length - late).map((v) => ({ ...v, isLate: true }));
      return [...(phase ? launch.loopsOf(part) : []).map((v) => ({ ...v, isLane: v.name === part.lane })), ...lates];
    });
    return found.filter((v, n) => v.hi > v.lo && found.findIndex((other) => other.name === v.name) === n).slice(0, 4);
  }

  /** Work out what to show from the selection and the pointer. */
  resolve() {
    const { launch, hovered } = this;
    const { step = null, phase: kind, loops = {}, ...pinned } = this.host.selection;
    const color = pinned.color ?? (launch.threads > 1 ? "thread" : "iteration");
    const alike = launch.phases.filter((one) => (kind ? one.kind === kind : one.step === step));
    const phase = alike.find((one) => one.step === step) ?? alike[0] ?? null;
    const block = Math.min(pinned.block ?? 0, launch.blocks - 1);
    const thread = hovered?.thread ?? ((pinned.thread ?? Infinity) < launch.threads ? pinned.thread : null);
    const state = (this.state = {
      phase,
      color,
      block,
      thread,
      loops,
      element: hovered ? (hovered.element ?? null) : this.pinnedElement(),
    });
    if (!state.element) return Object.assign(state, { start: hovered?.event });
    const { panel, index } = state.element;
    const search = (fixed, limit) => launch.reaching(this.flow.active(panel), index, fixed, loops, limit);
    const [ours, isOnChip] = [search(launch.fixed(block), launch.threads), [1, 2].includes(panel.column)];
    const all = isOnChip ? ours : search({}, MOST_EVENTS);
    const isPinned = ({ touch, point }) =>
      !hovered &&
      point[0] === thread &&
      Object.entries(launch.named({ touch, point })).every(([name, x]) => (loops[name] ?? x) === x);
    const start = ours.events.find(isPinned) ?? ours.events[0] ?? all.events[0];
    const who = start
      ? { block: launch.blockOf(start.point), thread: start.point[0] }
      : hovered
        ? { thread: null }
        : {};
    return Object.assign(state, who, {
      start,
      reaching: all.complete || all.events.length >= ours.events.length ? all : { ...ours, complete: false },
      peers: ours.events.length ? ours.events : all.events,
    });
  }

  pinnedElement() {
    const { array, index, written } = this.host.selection.element ?? {};
    const named = this.launch.panels.filter(
      (panel) => panel.array.name === array && panel.array.dims.length === index.length,
    );
    const panel = named.find((one) => one.touches[0].isWrite === written) ?? named[0];
    return panel ? { panel, index } : null;
  }

  update() {
    const { launch } = this;
    const { phase, color, block, thread, loops, element, start, peers = [] } = this.resolve();
    const painted = JSON.stringify([phase?.number, color, block, loops, launch.replay?.block, this.problem]);
    if (painted !== this.painted) {
      this.flow.repaint(this.hovered?.element?.panel);
      this.showControls();
    }
    this.painted = painted;
    this.thread.set(thread);
    const touches = phase?.touches.length
      ? phase.touches
      : launch.touches.filter((touch) => !phase || touch.step < phase.step);
    const shown = launch.panels.flatMap((panel) => panel.touches);
    const isShown = ({ touch }) => shown.includes(touch);
    const own = (touch) =>
      thread === null ? { touch } : launch.event(touch, { ...loops, ...launch.fixed(block, thread) }, loops);
    const events = start
      ? launch.trail(start, loops).filter(isShown)
      : touches
          .filter((touch) => isShown({ touch }) && (phase || touch.space !== "local"))
          .slice(0, 4 * MOST_ROWS)
          .map(own);
    const threads = peers.filter(({ point }) => launch.blockOf(point) === block).map(({ point }) => point[0]);
    this.showReadout(events);
    this.showCards(touches, events);
    this.flow.highlight({
      thread,
      threads: element || thread === null ? threads : [thread],
      events,
      element,
      isTrail: Boolean(start),
    });
    this.replay();
  }

  showControls() {
    const { phase, color, block, loops } = this.state;
    this.steps.set(phase);
    this.colors.set(color);
    this.block.set(block);
    patch(this.words, [phase?.words ?? "Every step at once. Choose one, or press Play, to follow the data."]);
    patch(this.title, [`threads of block ${block}`, sketch("span.note", " one warp a row; grey ones are idle")]);
    const numbers = this.launch.replay ? "values" : `${color} numbers`;
    const asides = [
      LEGENDS[color],
      this.launch.blocks > 1 && color !== "block" && "Pale cells are other blocks'.",
      `Zoom in for ${numbers}.`,
      this.launch.omitted > 0 && `${this.launch.omitted} more accesses are not drawn.`,
      this.loopsOf(null).length > 0 &&
        "An index comes from the data: the picture takes the slider's value for every thread.",
      this.problem,
    ];
    patch(this.legend, [asides.filter(Boolean).join(" ")]);
    const variables = this.loopsOf(phase);
    if (this.loopKey !== (this.loopKey = JSON.stringify(variables))) {
      const set = (name, value) => {
        const { [name]: _, ...others } = this.host.selection.loops ?? {};
        this.host.select({ loops: value === null ? others : { ...others, [name]: value } });
      };
      const label = (v) => `${v.isLate ? "data" : v.isLane ? "vector" : "loop"} ${v.name}`;
      put(
        this.loops,
        variables.map((v) =>
          slider(label(v), v.lo, v.hi, (value) => set(v.name, value), v.isLate ? String(Math.max(0, v.lo)) : "all"),
        ),
      );
    }
    variables.forEach((v, n) => this.loops.children[n].set(loops[v.name] ?? null));
  }

  showReadout(events) {
    const { phase, block, thread, loops, element, reaching } = this.state;
    const hint = h(
      "span.note",
      "Point at a thread or an element; click to pin it. Below, th_x is the thread, bl_x the block, and s0 a loop.",
    );
    const head = element
      ? elementWords(this.launch, element.panel, element.index, reaching)
      : thread === null
        ? hint
        : threadWords(this.launch, block, thread);
    const room = this.readout.style.getPropertyValue("--rows");
    const fewest = events.length <= room ? events : events.filter(({ touch }) => touch.space !== "local");
    const rows = fewest.length <= MOST_ROWS ? fewest : [...fewest.slice(0, MOST_ROWS - 2), ...fewest.slice(-2)];
    const table = phase?.lanes
      ? shuffleRows(this.launch, phase, block, thread, loops)
      : rows.map((event) => accessRow(this.launch, event));
    const first = thread !== null && !phase?.lanes && (this.state.start ?? rows[0]);
    put(this.readout, h("p", head, first?.point && variableWords(first)), h("table", table));
  }

  showCards(touches, events) {
    const { launch, scene } = this;
    const { phase, color, block, thread, loops } = this.state;
    const warp = Math.floor((thread ?? 0) / launch.warp);
    const inMemory =
      phase?.touches.length === 0 || !scene.memory ? [] : touches.filter((touch) => touch.space !== "local");
    const firsts = inMemory.filter((touch, n) => inMemory.findIndex((other) => other.kind === touch.kind) === n);
    const chosen = [...new Set([...firsts, ...inMemory])].slice(0, MOST_CARDS).sort((a, b) => a.number - b.number);
    const paint = (event) => colorOf(launch, scene.palette, color, event);
    const hover = (event) => this.hover({ thread: event.point[0], event });
    const cards = chosen.map((touch) => {
      const event =
        (this.state.element && events.find((one) => one.touch === touch && one.point)) ||
        launch.event(touch, { ...loops, ...launch.fixed(block, thread ?? 0) }, loops);
      const lanes = request(launch, touch, block, event.point[0], launch.named(event), loops);
      return requestCard(launch, touch, lanes, {
        thread: thread === null ? null : event.point[0],
        memory: scene.memory,
        colorOf: paint,
        hover,
      });
    });
    const { tree = null } = phase ?? launch.phases.find((one) => one.lanes) ?? {};
    const options = {
      block,
      thread,
      warp,
      loops,
      current: phase?.number ?? null,
      colors: scene.palette.thread,
      hover: (at) => this.hover({ thread: at }),
    };
    const shuffles = launch.phases.filter((one) => tree !== null && one.tree === tree);
    patch(this.cards, [...(shuffles.length ? [shuffleCard(launch, shuffles, options)] : []), ...cards]);
    this.warpTitle.hidden = !this.cards.firstChild;
  }

  /** Ask Python for the values of the pinned block. */
  async replay() {
    const block = this.host.selection.block ?? 0;
    if (!this.launch.replay || this.launch.replay.block === block || this.asked === block) return;
    this.asked = block;
    const replay = await this.host
      .ask("replay", { block })
      .catch((error) => void (this.problem = `No values here. ${error.message}`));
    if (this.asked !== block) return;
    if (replay) Object.assign(this, { asked: null, problem: null }).launch.replay = replay;
    this.update();
  }
}
