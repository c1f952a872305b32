// One block's run through a hand-written kernel, as xlaviz/view/timeline.py records it, and questions about it.

import { offsetOf } from "./frame.js";

/** Integers from pairs of a difference and a count. */
function expanded(runs) {
  const numbers = [];
  for (let n = 0, last = 0; n < runs.length; n += 2)
    for (let k = 0; k < runs[n + 1]; k++) numbers.push((last += runs[n]));
  return numbers;
}

const TYPED = { Float32: Float32Array, Float64: Float64Array, BigInt64: BigInt64Array, BigUint64: BigUint64Array };

function unpacked({ runs, isBoolean, type, bytes }) {
  if (runs) return isBoolean ? expanded(runs).map(Boolean) : expanded(runs);
  return new TYPED[type](Uint8Array.from(atob(bytes), (character) => character.charCodeAt(0)).buffer);
}

/** The index of the element at an offset. */
export const indexAt = ({ dims, strides }, offset) => dims.map((size, d) => Math.floor(offset / strides[d]) % size);

/** An event's value for its nth thread, in the fewest digits that tell it from its neighbours. Null if it has none. */
export function valueOf(event, n) {
  if (!event.values) return null;
  const values = (event.unpacked ??= unpacked(event.values));
  const value = values[n];
  if (Object.is(value, -0)) return "-0";
  if (!(values instanceof Float32Array) || !Number.isFinite(value)) return String(value);
  const forms = [1, 2, 3, 4, 5, 6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
  return String(forms.find((form) => Math.fround(form) === value));
}

/** A moment is one line in one iteration. An access is {event, n}: what the event's nth thread did. */
export class Timeline {
  constructor({ block, moments, notice }, panels) {
    Object.assign(this, { block, notice, panels });
    this.moments = moments.map((data, number) => {
      const moment = { ...data, number, threads: expanded(data.threads) };
      moment.events = data.events.map((event) => this.event(event, moment));
      return moment;
    });
    this.events = this.moments.flatMap((moment) => moment.events);
    this.ofPanel = panels.map((_, number) => this.events.filter((event) => event.panel === number));
  }

  /** `elements` are offsets in the panel's array. The threads' local arrays lie one after another. */
  event(data, moment) {
    const event = { ...data, moment, threads: expanded(data.threads) };
    if (!data.offsets) return event;
    const { real, space, bytes } = this.panels[data.panel];
    event.offsets = expanded(data.offsets);
    const first = space === "local" ? real.strides[0] : 0;
    event.elements = event.offsets.map((x, n) => first * event.threads[n] + Math.floor((x * data.bytes) / bytes));
    return event;
  }

  /** The last access to each element of a panel among the moments that pass a test. */
  latest(panel, test) {
    const found = new Map();
    for (const event of this.ofPanel[panel]) {
      if (test(event.moment)) event.elements.forEach((element, n) => found.set(element, { event, n }));
    }
    return found;
  }

  /** Every access to one element of an array, reads and writes alike, in order. */
  reaching(name, index) {
    const found = [];
    for (const event of this.events) {
      if (event.name !== name || !event.elements) continue;
      const offset = offsetOf(this.panels[event.panel].real, index);
      for (let n = -1; (n = event.elements.indexOf(offset, n + 1)) >= 0;) found.push({ event, n });
    }
    return found;
  }

  /** What a thread does in some events. */
  ofThread(events, thread) {
    const found = [];
    for (const event of events) {
      for (let n = event.threads.indexOf(thread); n >= 0 && event.threads[n] === thread; n++) found.push({ event, n });
    }
    return found;
  }

  /** A thread's variables at the end of a moment, each as its last assignment. */
  variables(thread, last) {
    const assignments = this.events.filter(({ kind, moment }) => kind === "variable" && moment.number <= last);
    return [...new Map(this.ofThread(assignments, thread).map((access) => [access.event.name, access])).values()];
  }

  /** The moment that a selection names: by its number, or by its row and iterations. */
  find(wanted) {
    if (typeof wanted === "number") return this.moments[wanted] ?? null;
    const own = this.moments.filter((moment) => moment.row === wanted?.row);
    const isWanted = ({ iterations }) => String(iterations) === String(wanted.iterations);
    const busy = own.filter((moment) => moment.events.some((event) => event.elements));
    return busy.find(isWanted) ?? busy[0] ?? own[0] ?? null;
  }
}
