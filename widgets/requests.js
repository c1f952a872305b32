// One warp's request, laid over the sectors of global memory or the banks of shared memory.
// The sizes come from Python's cost model, and the tests hold these counts to its.

import { counted, range } from "./dom.js";
import { offsetOf } from "./frame.js";
import { css } from "./paint.js";
import { h, svg } from "./sketch.js";

const [WIDTH, HEIGHT, LANES_Y, LANE_HEIGHT, TARGET_Y] = [416, 118, 12, 9, 52];

const VERBS = { load: "load", store: "store", "shared read": "read", "shared write": "write" };

/** The lanes that make one instruction together with `thread`: each one's thread, byte address and width. */
export function request(launch, touch, block, thread, loops, assumed) {
  const { array } = launch.panels.find((panel) => panel.touches.includes(touch));
  const first = thread - (thread % launch.warp);
  const lanes = range(Math.min(launch.warp, launch.threads - first)).flatMap((lane) => {
    const { box, resolve } = launch.source(touch, { ...loops, ...launch.fixed(block, first + lane) }, assumed);
    const point = box.lo;
    const index = (!resolve || resolve(point)) && touch.relation.at(point);
    if (!index) return [];
    const offsets = touch.vector?.relation.at(point);
    const run =
      offsets &&
      touch.vector.lanes.findIndex((run) => run.flat().includes(point[touch.relation.names.indexOf(touch.lane)]));
    const [offset, count] = offsets ? [offsets[run], touch.vector.lanes[run].length] : [offsetOf(array, index), 1];
    return [
      {
        touch,
        point,
        index,
        lane,
        isWhole: Boolean(offsets),
        address: offset * touch.bytes,
        bytes: count * touch.bytes,
      },
    ];
  });
  const leader = lanes.find(({ point }) => point[0] === thread) ?? lanes[0];
  return lanes.filter((lane) => lane.isWhole === leader.isWhole);
}

const unitsOf = ({ address, bytes }, unit) => {
  const first = Math.floor(address / unit);
  return range(Math.floor((address + bytes - 1) / unit) - first + 1).map((n) => first + n);
};

export function sectorsOf(lanes, { sector }) {
  const sectors = [...new Set(lanes.flatMap((lane) => unitsOf(lane, sector)))].sort((a, b) => a - b);
  return { sectors, useful: new Set(lanes.flatMap((lane) => unitsOf(lane, 1))).size };
}

/** Deal the words out to passes. Lanes are served in groups; in a pass each bank gives one word. */
export function passesOf(lanes, { banks, word }) {
  const together = banks / Math.max(1, Math.ceil(lanes[0].bytes / word));
  const words = [];
  let [passes, least] = [0, 0];
  for (const group of new Set(lanes.map(({ lane }) => Math.floor(lane / together)))) {
    const stacks = range(banks).map(() => []);
    for (const lane of lanes.filter(({ lane }) => Math.floor(lane / together) === group)) {
      for (const number of unitsOf(lane, word)) {
        const bank = ((number % banks) + banks) % banks;
        if (!stacks[bank].includes(number)) stacks[bank].push(number);
        const depth = stacks[bank].indexOf(number);
        words.push({
          lane,
          bank,
          pass: passes + depth,
          waits: depth > 0,
          isFirst: number === Math.floor(lane.address / word),
        });
      }
    }
    passes += Math.max(...stacks.map((stack) => stack.length));
    least++;
  }
  return { words, passes, least };
}

const note = (x, y, text, anchor = "start") => svg("text.tick", { x, y, "text-anchor": anchor }, text);

function sectorDrawing(lanes, memory, colorOf) {
  const { sectors, useful } = sectorsOf(lanes, memory);
  const slots = sectors.reduce(
    (all, s, n) => [...all, n ? all[n - 1] + (s - sectors[n - 1] > 1 ? 1.35 : 1.04) : 0],
    [],
  );
  const pitch = Math.min(100, WIDTH / (slots.at(-1) + 1));
  const left = (WIDTH - pitch * (slots.at(-1) + 1)) / 2;
  const xOf = (address) => {
    const n = Math.floor(address / memory.sector);
    return left + pitch * (slots[sectors.indexOf(n)] + address / memory.sector - n);
  };
  const share = useful / (sectors.length * memory.sector);
  const last = (sectors.at(-1) + 1) * memory.sector - 1;
  return {
    verdict: `${counted(sectors.length, "sector")}, ${Math.round(100 * share)}% used`,
    isGood: sectors.length <= Math.ceil(useful / memory.sector) + 1 && (share > 0.75 || sectors.length === 1),
    facts: { "data-sectors": sectors.length },
    target: (lane) => xOf(lane.address) + (pitch * lane.bytes) / memory.sector / 2,
    marks: [
      slots.map((slot) => svg("rect.slot", { x: left + slot * pitch, y: TARGET_Y, width: pitch, height: 24 })),
      lanes.map((lane) =>
        svg("rect", {
          x: xOf(lane.address),
          y: TARGET_Y + 2,
          width: (pitch * lane.bytes) / memory.sector,
          height: 20,
          fill: colorOf(lane),
        }),
      ),
      note(0, TARGET_Y + 37, `byte ${sectors[0] * memory.sector}`),
      note(WIDTH, TARGET_Y + 37, `byte ${last}`, "end"),
      note(
        WIDTH / 2,
        HEIGHT - 8,
        `Memory sends whole sectors of ${memory.sector} bytes. Grey bytes are wasted.`,
        "middle",
      ),
    ],
  };
}

function bankDrawing(lanes, memory, colorOf) {
  const { words, passes, least } = passesOf(lanes, memory);
  const [pitch, tall] = [WIDTH / memory.banks, Math.min(12, 40 / passes)];
  return {
    verdict: passes === least ? `${counted(passes, "pass", "passes")}, no conflict` : `${passes} passes, not ${least}`,
    isGood: passes === least,
    facts: { "data-passes": passes, "data-least": least },
    target: (lane) => (words.find((word) => word.lane === lane && word.isFirst).bank + 0.5) * pitch,
    marks: [
      range(memory.banks).map((bank) =>
        svg("rect.slot", { x: bank * pitch + 0.5, y: TARGET_Y, width: pitch - 1, height: Math.max(12, passes * tall) }),
      ),
      words.map(({ lane, bank, pass }) =>
        svg("rect", {
          x: bank * pitch + 1.5,
          y: TARGET_Y + pass * tall + 0.1 * tall,
          width: pitch - 3,
          height: 0.8 * tall,
          fill: colorOf(lane),
        }),
      ),
      [...new Set(words.filter((word) => word.waits).map((word) => word.bank))].map((bank) =>
        svg("rect.conflict", { x: bank * pitch + 0.5, y: TARGET_Y, width: pitch - 1, height: passes * tall }),
      ),
      range(memory.banks / 8).map((n) =>
        note(8 * n * pitch + 2, TARGET_Y + Math.max(12, passes * tall) + 10, `bank ${8 * n}`),
      ),
      note(
        WIDTH / 2,
        HEIGHT - 2,
        `A bank gives one word of ${memory.word} bytes a pass. Each row is a pass.`,
        "middle",
      ),
    ],
  };
}

/** A card for one request. `hover(event)` reports the lane under the pointer. */
export function requestCard(launch, touch, lanes, { thread, memory, colorOf, hover }) {
  const title = h("span", h("b", VERBS[touch.kind]), " ", h("code", touch.buffer));
  const canvas = (...marks) => svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}` }, marks);
  if (!lanes.length)
    return h(
      ".card",
      h(".row", title),
      canvas(note(WIDTH / 2, HEIGHT / 2, "No lane of this warp takes part here.", "middle")),
    );
  const paint = (lane) => css(colorOf(lane));
  const { verdict, isGood, facts, target, marks } = (touch.space === "shared" ? bankDrawing : sectorDrawing)(
    lanes,
    memory,
    paint,
  );
  const pitch = WIDTH / launch.warp;
  const wire = (lane) => {
    const ends = { x1: (lane.lane + 0.5) * pitch, y1: LANES_Y + LANE_HEIGHT, x2: target(lane), y2: TARGET_Y };
    return lane.point[0] === thread ? svg("line.strong", ends) : svg("line", { ...ends, stroke: paint(lane) });
  };
  const box = (lane) => ({ x: lane * pitch + 0.5, y: LANES_Y, width: pitch - 1, height: LANE_HEIGHT });
  const drawing = canvas(
    note(0, 8, "lane 0"),
    note(WIDTH, 8, `lane ${launch.warp - 1}`, "end"),
    range(launch.warp).map((lane) => svg("rect.slot", box(lane))),
    marks,
    lanes.map(wire),
    lanes.map((lane) => svg("rect", { ...box(lane.lane), fill: paint(lane), onpointerenter: () => hover(lane) })),
  );
  const asked = h("span.note", `${counted(lanes.length, "lane")} × ${lanes[0].bytes} B`);
  return h(
    ".card",
    { "data-kind": touch.kind, ...facts },
    h(".row", title, asked, h(`span.badge.${isGood ? "good" : "bad"}`, verdict)),
    drawing,
  );
}
