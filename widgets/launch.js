// Questions about a kernel's threads: what one touches, who touches an element, and where a value travels.

import { range } from "./dom.js";
import { Relation } from "./relation.js";
import { preimage } from "./search.js";

const LONGEST_TRAIL = 6;
/** Every relation of a kernel starts with th_x, bl_x, bl_y and bl_z. Its loops follow. */
export const FIRST_LOOP = 4;

/** An event is {touch, point}: one access, made by one thread in one iteration. */
export class Launch {
  constructor(data) {
    Object.assign(this, data);
    this.touches = data.touches.map((touch, number) => ({
      ...touch,
      number,
      relation: new Relation(touch.relation),
      vector: touch.vector && { ...touch.vector, relation: new Relation(touch.vector.relation) },
    }));
    for (const touch of this.touches) touch.threads = touch.relation.onto([0]);
    const touchesOf = (part) => part.touches.map((n) => this.touches[n]);
    this.panels = data.panels.map((panel) => ({ ...panel, touches: touchesOf(panel) }));
    this.phases = data.phases.map((phase, number) => ({
      ...phase,
      number,
      touches: touchesOf(phase),
      lanes: phase.lanes && new Relation(phase.lanes),
    }));
    for (const phase of this.phases) for (const touch of phase.touches) touch.phase = phase.number;
    this.replay = null;
  }

  /** The variables of a block, and of a thread in it if one is given. */
  fixed(block, thread = null) {
    const [x, y] = this.grid;
    return { bl_x: block % x, bl_y: Math.floor(block / x) % y, bl_z: Math.floor(block / (x * y)), th_x: thread };
  }

  blockOf(point) {
    return point[1] + this.grid[0] * (point[2] + this.grid[1] * point[3]);
  }

  loopsOf({ relation }) {
    return relation.variables.slice(FIRST_LOOP, relation.variables.length - relation.late);
  }

  named({ touch, point }) {
    return Object.fromEntries(touch.relation.names.map((name, n) => [name, point[n]]));
  }

  /** Which pass through its loops a point is in. The lanes of a vector count as one. */
  iteration(touch, point) {
    const step = (total, v, n) =>
      v.name === touch.lane ? total : total * (v.hi - v.lo + 1) + point[FIRST_LOOP + n] - v.lo;
    return this.loopsOf(touch).reduce(step, 0);
  }

  /** A point's place in the tables of a replay, or -1 if it is in another block. */
  position(relation, point) {
    if (this.replay?.block !== this.blockOf(point)) return -1;
    const loops = this.loopsOf({ relation });
    return (
      loops.reduce((total, v, n) => total * (v.hi - v.lo + 1) + point[FIRST_LOOP + n] - v.lo, 0) * this.threads +
      point[0]
    );
  }

  valueOf({ touch, point }) {
    return this.replay?.values[touch.number]?.[this.position(touch.relation, point)] ?? null;
  }

  /** What to search for a touch. Run-time variables come from the replay if there is one, and else from `assumed`. */
  source(touch, fixed, assumed, relation = touch.relation) {
    const late = relation.variables.slice(relation.variables.length - relation.late);
    const tables = late.length ? this.replay?.late[touch.number] : null;
    if (!tables) {
      const guessed = Object.fromEntries(late.map((v) => [v.name, assumed[v.name] ?? 0]));
      return { touch, relation, box: relation.box({ ...fixed, ...guessed }) };
    }
    const resolve = (point) => {
      const position = this.position(relation, point);
      tables.forEach((table, n) => (point[point.length - late.length + n] = table[position] ?? late[n].lo));
      return tables[0][position] != null;
    };
    const open = Object.fromEntries(late.map((v) => [v.name, null]));
    return { touch, relation, resolve, box: relation.box({ ...this.fixed(this.replay.block), ...fixed, ...open }) };
  }

  /** The first event of a touch with some variables fixed. If guards rule all out, its `index` is null. */
  event(touch, fixed, assumed) {
    const source = this.source(touch, fixed, assumed);
    const [point = source.box.lo] = preimage(source, [], 1).points;
    source.resolve?.(point);
    return { touch, point, index: touch.relation.at(point) };
  }

  /** The events that reach an element, by block and thread, and whether those are all. */
  reaching(touches, index, fixed, assumed, limit) {
    const found = touches.map((touch) => [touch, preimage(this.source(touch, fixed, assumed), index, limit)]);
    const events = found.flatMap(([touch, { points }]) => points.map((point) => ({ touch, point, index })));
    events.sort((a, b) => this.blockOf(a.point) - this.blockOf(b.point) || a.point[0] - b.point[0]);
    return { events, complete: found.every(([, { complete }]) => complete) };
  }

  /** The lane that each lane of a warp fetches from in a shuffle: null if it takes no part, -1 if there is none. */
  fetches(phase, block, warp, loops) {
    const lanes = Math.min(this.warp, this.threads - warp * this.warp);
    return range(lanes).map((lane) => {
      const [from = null] =
        phase.lanes.at(phase.lanes.box({ ...loops, ...this.fixed(block, warp * this.warp + lane) }).lo) ?? [];
      return from === null || (from >= 0 && from < lanes) ? from : -1;
    });
  }

  /** The events that carry one value through registers and shared memory, in program order. */
  trail(start, assumed) {
    const together = (event) => {
      const others = this.touches.filter((touch) => touch.step === event.touch.step);
      const isAside = (touch) => touch.isWrite === event.touch.isWrite && touch.buffer === event.touch.buffer;
      return others
        .map((touch) =>
          touch === event.touch ? event : isAside(touch) ? null : this.event(touch, this.named(event), assumed),
        )
        .filter((e) => e?.index);
    };
    const follow = (events, forwards) => {
      const found = [];
      for (let n = 0; n < LONGEST_TRAIL; n++) {
        const ends = events.filter(
          ({ touch }) => touch.isWrite === forwards && ["shared", "local"].includes(touch.space),
        );
        const next = ends.map((end) => this.across(end, forwards, assumed)).find(Boolean);
        if (!next) break;
        found[forwards ? "push" : "unshift"](...(events = together(next)));
      }
      return found;
    };
    const middle = together(start);
    return [...follow(middle, false), ...middle, ...follow(middle, true)];
  }

  /** The next read of what an event wrote, or the last write of what it read. */
  across(event, forwards, assumed) {
    const { touch, point, index } = event;
    const isBeyond = (other) =>
      other.buffer === touch.buffer &&
      other.isWrite !== forwards &&
      (forwards ? other.step > touch.step : other.step < touch.step);
    const others = this.touches.filter(isBeyond);
    const named = this.named(event);
    for (const other of forwards ? others : others.reverse()) {
      const shared = Object.keys(other.scopes).filter((name) => other.scopes[name] === touch.scopes[name]);
      const fixed = {
        ...Object.fromEntries(shared.map((name) => [name, named[name]])),
        ...this.fixed(this.blockOf(point)),
      };
      const indices =
        touch.space === "local" && forwards
          ? this.carriers(event, other.step).map((thread) => [thread, ...index.slice(1)])
          : [index];
      for (const wanted of indices) {
        const [found] = this.reaching([other], wanted, fixed, assumed, 1).events;
        if (found) return found;
      }
    }
    return null;
  }

  /** The threads whose register holds a part of what an event wrote, after the shuffles before a step. */
  carriers(event, before) {
    const [thread, block] = [event.point[0], this.blockOf(event.point)];
    const warp = Math.floor(thread / this.warp);
    let lanes = [thread % this.warp];
    for (const phase of this.phases) {
      if (phase.buffer !== event.touch.buffer || phase.step < event.touch.step || phase.step > before) continue;
      const fetches = this.fetches(phase, block, warp, {});
      const keeps = (lane) => lanes.includes(lane) && (phase.combines || fetches[lane] === null);
      lanes = range(fetches.length).filter((lane) => keeps(lane) || lanes.includes(fetches[lane]));
    }
    return lanes.map((lane) => warp * this.warp + lane);
  }
}
