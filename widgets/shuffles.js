// A run of shuffles as a tree: one row of lanes before it, and one after each shuffle.

import { range } from "./dom.js";
import { css, isDark, pick } from "./paint.js";
import { h, svg } from "./sketch.js";

const [WIDTH, GUTTER, TOP, ROW, NODE] = [850, 52, 14, 32, 13];

/** For each row, the lane whose result each node goes into, or null for a node that nothing needs. */
function needed(rows, results) {
  const goals = [results];
  for (const { phase, fetches } of [...rows].reverse()) {
    const above = results.map(() => null);
    goals[0].forEach((goal, lane) => {
      if (goal === null) return;
      if (phase.combines || fetches[lane] === null) above[lane] ??= goal;
      if (fetches[lane] !== null && fetches[lane] >= 0) above[fetches[lane]] ??= goal;
    });
    goals.unshift(above);
  }
  return goals;
}

/** For each row, the lanes whose first values each node holds. -1 is garbage from a lane that does not exist. */
function contents(rows) {
  const held = [rows[0].fetches.map((_, lane) => [lane])];
  for (const { phase, fetches } of rows) {
    const above = held.at(-1);
    const after = (from, lane) =>
      from === null ? above[lane] : [...(phase.combines ? above[lane] : []), ...(above[from] ?? [-1])];
    held.push(fetches.map((from, lane) => after(from, lane).slice(0, 4 * fetches.length)));
  }
  return held;
}

export function shuffleCard(launch, phases, { block, thread, warp, loops, current, colors, hover }) {
  const rows = phases.map((phase) => ({ phase, fetches: launch.fetches(phase, block, warp, loops) }));
  const lanes = range(rows[0].fetches.length);
  const threadOf = (lane) => warp * launch.warp + lane;
  const readers = launch.touches.filter(
    (touch) => touch.buffer === phases[0].buffer && !touch.isWrite && touch.step > phases.at(-1).step,
  );
  const used = lanes.filter((lane) =>
    readers.some((touch) => launch.event(touch, launch.fixed(block, threadOf(lane)), loops).index),
  );
  const results = used.length ? used : [0];
  const goals = needed(
    rows,
    lanes.map((lane) => (results.includes(lane) ? results.indexOf(lane) : null)),
  );
  const held = contents(rows);
  const hueOf = (goal) => pick(colors, threadOf(results.length === lanes.length ? 0 : results[goal]));
  const pitch = (WIDTH - GUTTER) / launch.warp;
  const [x, y] = [(lane) => GUTTER + (lane + 0.5) * pitch, (row) => TOP + row * ROW];
  const isOnPath = (row, lane) =>
    thread !== null && goals[row][lane] !== null && held[row][lane].includes(thread - threadOf(0));

  const value = (row, lane) => {
    const { step, lanes: relation } = phases[Math.max(0, row - 1)];
    const point = relation.box({ ...loops, ...launch.fixed(block, threadOf(lane)) }).lo;
    return launch.replay?.shuffles[step]?.[row ? 1 : 0][launch.position(relation, point)] ?? null;
  };
  const edge = (row, from, lane) => {
    const ends = { x1: x(from), y1: y(row - 1) + NODE, x2: x(lane), y2: y(row) };
    if (isOnPath(row, lane) && isOnPath(row - 1, from)) return svg("line.strong", ends);
    if (goals[row][lane] !== null) return svg("line", { ...ends, stroke: css(hueOf(goals[row][lane])) });
    return phases[row - 1].number === current && from !== lane && svg("line.weak", ends);
  };
  const node = (row, lane) => {
    const [goal, parts] = [goals[row][lane], held[row][lane]];
    const isTold = goal !== null || phases[row - 1]?.number === current;
    const text = !isTold ? "" : parts.includes(-1) ? "?" : (value(row, lane) ?? String(parts.length));
    const box = { x: x(lane) - pitch / 2 + 1, y: y(row), width: pitch - 2, height: NODE, rx: 2 };
    const ink = goal === null ? "var(--xv-muted)" : isDark(hueOf(goal)) ? "#fff" : "#14181f";
    const size = Math.min(9.5, (pitch - 3) / (0.6 * text.length));
    return svg(
      "g",
      { onpointerenter: () => hover(threadOf(lane)), "data-node": `${row},${lane}` },
      goal === null
        ? svg("rect.slot", box)
        : svg(isOnPath(row, lane) ? "rect.strong" : "rect", { ...box, fill: css(hueOf(goal)) }),
      svg("text.number", { x: x(lane), y: y(row) + NODE / 2 + 0.35 * size, "font-size": size, fill: ink }, text),
    );
  };
  const level = (row) => {
    const { phase, fetches } = rows[row - 1] ?? {};
    const sources = (lane) => [
      ...(phase.combines || fetches[lane] === null ? [lane] : []),
      ...(fetches[lane] !== null && fetches[lane] >= 0 ? [fetches[lane]] : []),
    ];
    return svg(
      "g",
      { opacity: current !== null && phase?.number > current ? 0.2 : 1 },
      svg(
        phase && phase.number === current ? "text.tick.now" : "text.tick",
        { x: 0, y: y(row) + 10 },
        phase ? phase.detail || "shuffle" : "before",
      ),
      phase && lanes.map((lane) => sources(lane).map((from) => edge(row, from, lane))),
      lanes.map((lane) => node(row, lane)),
    );
  };
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${y(rows.length) + NODE + 2}` },
    svg("text.tick", { x: 0, y: 8 }, "lane"),
    lanes
      .filter((lane) => lane % 4 === 0)
      .map((lane) => svg("text.tick", { x: x(lane), y: 8, "text-anchor": "middle" }, String(lane))),
    range(rows.length + 1).map(level),
  );
  const meaning =
    value(0, 0) === null ? "Each number counts the lanes combined so far." : "Each number is what the register holds.";
  const legend = h(
    "span.note",
    `${meaning} Grey ones are never used${current === null ? "" : "; ? came from no lane"}.`,
  );
  return h(
    ".card.wide",
    { "data-kind": "shuffle" },
    h(".row", h("span", h("b", "shuffle"), " ", h("code", phases[0].buffer)), legend),
    drawing,
  );
}
