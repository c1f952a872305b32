// A kernel's arrays from input to output, and the threads of one block, all coloured alike.

import { clamp, h, put, range, svg } from "./dom.js";
import { Grid } from "./grid.js";
import { FIRST_LOOP } from "./launch.js";
import { pick } from "./paint.js";
import { cover, reached } from "./search.js";

const HEIGHTS = [216, 130, 96, 80];
const [MOST_IN_COLUMN, MOST_SOURCES] = [HEIGHTS.length, 32];

/** The number that an event is coloured by. */
function numberOf(launch, color, { touch, point }) {
  const thread = point[0];
  if (color === "block") return launch.blockOf(point);
  if (color === "iteration") return launch.iteration(touch, point);
  return { thread, lane: thread % launch.warp, warp: Math.floor(thread / launch.warp) }[color];
}

export function colorOf(launch, palette, color, event) {
  const number = numberOf(launch, color, event);
  if (color !== "iteration") return pick(palette[color], number);
  const n = event.touch.relation.names.indexOf(event.touch.lane);
  const [shades, lane] = [palette.iteration.length / palette.warp.length, event.touch.relation.variables[n]];
  const shade = lane ? Math.floor(((event.point[n] - lane.lo) * shades) / (lane.hi - lane.lo + 1)) : 2;
  return pick(palette.iteration, number * shades + shade);
}

/** Remember the last result of `compute`, for as long as the key stays the same. */
function remembered() {
  let [last, result] = [];
  return (key, compute) => (key === last ? result : ([last, result] = [key, compute()])[1]);
}

/** `state()` gives what is shown: {phase, color, block, thread, loops}. `on` has `element`, `thread` and `pin`. */
export class Flow {
  constructor(launch, palette, state, on) {
    Object.assign(this, { launch, palette, state, on, trail: [] });
    const panels = launch.panels.filter((panel) => panel.isDrawn);
    const columns = range(4)
      .map((n) => panels.filter((panel) => panel.column === n))
      .filter((column) => column.length);
    this.views = [];
    this.wires = svg("svg.wires");
    const hasBarrier = launch.phases.some((phase) => phase.kind === "barrier");
    const joint = (column) =>
      hasBarrier && column[0].column === 2 ? h(".joint.barrier", h("span", "barrier")) : h(".joint", "→");
    this.element = h(
      ".flow",
      columns.map((column, n) => [n > 0 && joint(column), this.column(column)]),
      this.wires,
    );
    this.strip = this.threadStrip();
  }

  get grids() {
    return [this.strip, ...this.views.map((view) => view.grid)];
  }

  column(panels) {
    const height = HEIGHTS[Math.min(MOST_IN_COLUMN, panels.length) - 1];
    const more = h("button.button", { type: "button" }, `${panels.length - MOST_IN_COLUMN} more`);
    more.onclick = () => {
      const [shown, rest] = [this.views.length, panels.slice(MOST_IN_COLUMN)];
      more.replaceWith(...rest.map((panel) => this.panel(panel, height)));
      for (const { grid } of this.views.slice(shown)) grid.resize();
    };
    const columns = Math.max(
      ...panels.map(({ array }) => (array.wide ? 5 * Math.min(8, array.span[1]) : array.span[1])),
    );
    return h(
      ".column",
      { style: `flex-grow: ${clamp(columns, 34, 72)}` },
      panels.slice(0, MOST_IN_COLUMN).map((panel) => this.panel(panel, height)),
      panels.length > MOST_IN_COLUMN && more,
    );
  }

  /** The touches of a panel that have happened by the current phase: those of that phase alone, if it has any. */
  active(panel) {
    const { phase } = this.state();
    const now = panel.touches.filter((touch) => touch.phase === phase?.number);
    return (now.length ? now : panel.touches.filter((touch) => !phase || touch.phase < phase.number)).slice(
      0,
      MOST_SOURCES,
    );
  }

  sources(panel, fixed) {
    return this.active(panel).map((touch) => this.launch.source(touch, fixed, this.state().loops));
  }

  panel(panel, height) {
    const [everyone, block] = [remembered(), remembered()];
    const grid = new Grid(panel.array, {
      height,
      paint: (frame) => this.look(panel, frame, everyone, block),
      hover: (index) => this.on.element(panel, index),
      pick: (index) => this.on.element(panel, index) ?? this.on.pin(),
      drawn: () => this.trail.length && this.connect(this.trail),
    });
    const element = h(
      ".panel",
      { "data-role": panel.role },
      h(".role", panel.role),
      h(".caption", h("code", panel.array.name), " ", h("span.note", panel.shape)),
      grid.element,
    );
    this.views.push({ panel, grid, element });
    return element;
  }

  look(panel, frame, everyone, ours) {
    const { launch } = this;
    const { phase, color, block, loops } = this.state();
    const [first] = panel.touches;
    const key = `${frame.key} ${phase?.number} ${launch.replay?.block} ${panel.touches.some((touch) => touch.relation.late) && JSON.stringify(loops)}`;
    const own = ours(`${key} ${block}`, () => cover(frame, this.sources(panel, launch.fixed(block))));
    const isGlobal = !["shared", "local"].includes(first.space);
    const all = isGlobal ? everyone(key, () => cover(frame, this.sources(panel, {}), first.once ? 2 : 1)) : own;
    const isLater = ({ touch, point }) =>
      touch.phase === phase?.number &&
      launch.loopsOf(touch).some((v, n) => point[FIRST_LOOP + n] > (loops[v.name] ?? Infinity));
    const look = (cell) => {
      const owner = own.owners[cell] ?? all.owners[cell];
      if (!owner) return null;
      const event = { touch: owner.source.touch, point: owner.point };
      const isContext = (!own.owners[cell] && color !== "block") || isLater(event);
      return {
        color: colorOf(launch, this.palette, color, event),
        strength: isContext ? this.palette.faint : 1,
        label: launch.replay ? launch.valueOf(event) : numberOf(launch, color, event),
        flag: first.once && all.counts[cell] > 1 && "dot",
      };
    };
    return Object.assign(look, { partial: !own.complete || !all.complete });
  }

  threadStrip() {
    const { launch } = this;
    const { threads, warp } = launch;
    const array = {
      name: "threads",
      dims: [threads],
      lows: [0],
      strides: [1],
      fold: warp,
      axes: null,
      span: [1, 1],
      rowName: "warp ",
    };
    const paint = (frame) => {
      const { phase, color, block, loops } = this.state();
      const fixed = { ...loops, ...launch.fixed(block) };
      const touches = (phase ?? launch).touches.slice(0, MOST_SOURCES);
      const busy = touches.length
        ? cover(
            frame,
            touches.map((touch) => launch.source(touch, fixed, loops, touch.threads)),
          ).counts
        : null;
      return (thread) => {
        if (busy && !busy[thread]) return { label: thread };
        const by = color === "iteration" ? "thread" : color;
        return {
          color: pick(this.palette[by], by === "block" ? block : numberOf(launch, by, { point: [thread] })),
          label: thread,
        };
      };
    };
    const hover = (index) => this.on.thread(index && index[0]);
    return new Grid(array, { fitted: true, height: 112, paint, hover, pick: (index) => hover(index) ?? this.on.pin() });
  }

  /** Bring the block into sight, except in the panel that the pointer is over, and draw. */
  repaint(still) {
    const { phase, block } = this.state();
    for (const { panel, grid, element } of this.views) {
      element.classList.toggle(
        "xv-now",
        panel.touches.some((touch) => touch.phase === phase?.number),
      );
      const reaches = panel.touches.slice(0, MOST_SOURCES).map((touch) => {
        const { relation, box, resolve } = this.launch.source(touch, this.launch.fixed(block), this.state().loops);
        const { index } = resolve ? this.launch.event(touch, this.launch.fixed(block), {}) : {};
        return index ? { lo: index } : relation.enclose(box);
      });
      const reach = reaches.find((one, n) => one && panel.touches[n].phase === phase?.number) ?? reaches.find(Boolean);
      if (reach && panel !== still) grid.reveal(reach);
      grid.draw();
    }
    this.strip.draw();
  }

  /** Highlight a thread's elements, ring those of some events, and mark `threads` in the strip. */
  highlight({ thread, threads, events, element, isTrail }) {
    const fixed = this.launch.fixed(this.state().block, thread);
    for (const { panel, grid } of this.views) {
      const ringed = events
        .filter((event) => event.index && this.active(panel).includes(event.touch))
        .map((event) => event.index);
      if (element?.panel === panel) ringed.unshift(element.index);
      if (ringed.length && !grid.cursor && grid.reveal({ lo: ringed[0] })) grid.draw();
      grid.mark(thread === null ? null : (frame) => reached(cover(frame, this.sources(panel, fixed))), ringed);
    }
    this.strip.mark(() => threads, thread === null ? [] : [[thread]]);
    this.connect(isTrail ? events : []);
  }

  /** Join the cells that one value passes through. */
  connect(trail) {
    this.trail = trail;
    const origin = trail.length ? this.element.getBoundingClientRect() : null;
    const stops = trail.flatMap(({ touch, index }) => {
      const view = this.views.find(({ panel }) => this.active(panel).includes(touch));
      const center = view?.grid.centerOf(index);
      return center ? [{ column: view.panel.column, x: center[0] - origin.left, y: center[1] - origin.top }] : [];
    });
    const curves = stops.flatMap((from) => {
      const next = Math.min(...stops.map((stop) => stop.column).filter((column) => column > from.column));
      return stops
        .filter((to) => to.column === next)
        .map((to) => {
          const bend = Math.min(from.y, to.y) - 16;
          const d = `M${from.x + 5} ${from.y - 3}Q${(from.x + to.x) / 2} ${bend} ${to.x - 5} ${to.y - 3}`;
          return [svg("path.halo", { d }), svg("path", { d })];
        });
    });
    put(this.wires, curves);
  }
}
