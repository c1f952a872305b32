// One request to memory, and the sectors, cache lines or bank passes that it takes.
// Python's report counts the same, but here any warp of any block can be pointed at, and with no kernel running.
// The sizes come from Python, and the tests hold these counts to the report's.

import { range } from "./dom.js";
import { offsetOf } from "./frame.js";

const MOST_INSTRUCTIONS = 64;

/**
 * What one thread asks for at a point: its byte address and width. Null if its guards rule it out.
 * `number` picks one of a vector's instructions, which may overlap. Else the point's lane does.
 */
function partAt(launch, access, fixed, assumed, number) {
  const { box, resolve } = launch.source(access, fixed, assumed);
  const point = box.lo;
  const index = (!resolve || resolve(point)) && access.relation.at(point);
  if (!index) return null;
  const offsets = access.vector?.relation.at(point);
  const run =
    offsets && (number ?? access.vector.runs.findIndex(({ lanes }) => lanes.includes(point[access.laneSlot])));
  const [offset, count] = offsets
    ? [offsets[run], access.vector.runs[run].width]
    : [offsetOf(access.panel.array, index), 1];
  return {
    access,
    point,
    index,
    isWhole: Boolean(offsets),
    address: offset * access.bytes,
    bytes: count * access.bytes,
  };
}

/**
 * The parts of the request that an event is in, each with its `lane`, and how many lanes there are.
 *
 * On a GPU they are the lanes of its warp. On a CPU they are the instructions that move its vector.
 */
export function request(launch, event, assumed) {
  const { access, point } = event;
  const named = launch.named(event);
  const leader = partAt(launch, access, named, assumed);
  let variants;
  if (!launch.hasWarps) {
    const lanes = range((access.relation.variables[access.laneSlot]?.hi ?? 0) + 1);
    const firsts = leader?.isWhole ? access.vector.runs.map((run) => run.lanes[0]) : lanes;
    variants = firsts.slice(0, MOST_INSTRUCTIONS).map((lane) => ({ [access.lane]: lane }));
  } else {
    const { lo, hi } = launch.warpOf(point[0]);
    variants = range(hi - lo + 1).map((lane) => ({ th_x: lo + lane }));
  }
  const parts = variants.flatMap((variant, lane) => {
    const part = partAt(launch, access, { ...named, ...variant }, assumed, launch.hasWarps ? null : lane);
    return part && part.isWhole === leader?.isWhole ? Object.assign(part, { lane }) : [];
  });
  return { parts, lanes: launch.hasWarps ? launch.warp : variants.length };
}

/** The numbers of the aligned pieces of `size` bytes that a part lies in. */
export function unitsOf({ address, bytes }, size) {
  const first = Math.floor(address / size);
  return range(Math.floor((address + bytes - 1) / size) - first + 1).map((n) => first + n);
}

/** The sectors or cache lines that some parts touch, in order, and the bytes that they ask for, each once. */
export function footprint(parts, size) {
  const units = [...new Set(parts.flatMap((part) => unitsOf(part, size)))].sort((a, b) => a - b);
  let [useful, end] = [0, -Infinity];
  for (const { address, bytes } of [...parts].sort((a, b) => a.address - b.address)) {
    useful += Math.max(0, address + bytes - Math.max(end, address));
    end = Math.max(end, address + bytes);
  }
  return { units, useful, least: Math.ceil(useful / size) };
}

/** Assign each part's words to passes. Lanes are served in groups, and in a pass each bank gives one word. */
export function passesOf(parts, { banks, word }) {
  // A wide load serves twice as many lanes at a time if they share their addresses in pairs.
  const addresses = new Map(parts.map(({ lane, address }) => [lane, address]));
  const isPaired = (bit) => parts.every(({ lane, address }) => (addresses.get(lane ^ bit) ?? address) === address);
  const isDoubled = parts[0].bytes > word && !parts[0].access.isWrite && [1, 2].some(isPaired);
  const together = (banks / Math.ceil(parts[0].bytes / word)) * (isDoubled ? 2 : 1);
  let [group, start, passes, least, stacks] = [-1, 0, 0, 0, null];
  const words = parts.map((part) => {
    if (group !== Math.floor(part.lane / together)) {
      [group, start, stacks] = [Math.floor(part.lane / together), passes, []];
      least++;
    }
    return unitsOf(part, word).map((number) => {
      const bank = ((number % banks) + banks) % banks;
      const stack = (stacks[bank] ??= []);
      if (!stack.includes(number)) stack.push(number);
      passes = Math.max(passes, start + stack.length);
      return { bank, pass: start + stack.indexOf(number), waits: stack[0] !== number };
    });
  });
  return { words, passes, least };
}

/** Whether a part's bytes include those of an event's element. */
export function contains({ address, bytes }, { access, index }) {
  const wanted = offsetOf(access.panel.array, index) * access.bytes;
  return address <= wanted && wanted < address + bytes;
}
