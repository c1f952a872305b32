// Draws a tree of xlaviz/view/shuffles.py: one row of lanes before a run of shuffles, and one after each.

import { range } from "./dom.js";
import { css, fitted, inkOn, pick } from "./paint.js";
import { h, rectangle, svg, tick } from "./vdom.js";

const [WIDTH, GUTTER, TOP, ROW, NODE] = [850, 52, 14, 30, 13];

export function shuffleCard(launch, phases, { phase: current, block, thread, loops }, colors, hover) {
  const first = launch.warpOf(thread ?? 0).lo;
  const rows = launch.treeOf(phases[0], first);
  const lanes = range(rows[0].shades.length);
  const carriers = launch.carriers(rows, thread === null ? [] : [thread - first]);
  const colorOf = (shade) => pick(colors, first + shade);
  const pitch = (WIDTH - GUTTER) / launch.warp;
  const [x, y] = [(lane) => GUTTER + (lane + 0.5) * pitch, (row) => TOP + row * ROW];
  const box = (row, lane) => rectangle(x(lane) - pitch / 2 + 1.5, y(row), pitch - 3, NODE);
  const edge = (row, from, lane) => `M${x(from)} ${y(row - 1) + NODE}L${x(lane)} ${y(row)}`;
  const phaseOf = (row) => phases.find((phase) => phase.step === rows[row].step);
  const value = (row, lane) =>
    launch.shuffled(phaseOf(row), rows[row].is_after, block, first + lane, { ...loops, ...rows[row].loops });
  const isSkipped = phases.every((phase) => launch.fetches(phase, block, first, loops).every((from) => from === null));

  /** The boxes of some lanes of a row, and the edges into them from those lanes that `isFrom` accepts. */
  function path(row, some, isFrom = () => true) {
    const edges = (lane) => rows[row].sources[lane].filter(isFrom).map((from) => edge(row, from, lane));
    return some.flatMap((lane) => [box(row, lane), ...edges(lane)]).join("");
  }

  function number(row, lane) {
    const [shade, count] = [rows[row].shades[lane], rows[row].counts[lane]];
    const text = count === null ? "?" : fitted(value(row, lane) ?? String(count), Math.floor((pitch - 3) / 4.3));
    const size = Math.min(9.5, (pitch - 3) / (0.6 * text.length));
    const fill = shade === null ? "var(--xv-muted)" : inkOn(colorOf(shade));
    const place = { x: x(lane), y: y(row) + NODE / 2 + 0.35 * size, "data-node": `${row},${lane}` };
    return svg("text.number", { ...place, "font-size": size, fill }, text);
  }

  function level({ label, step, is_after, shades }, row) {
    const isNow = is_after && step === current?.step;
    const having = (shade) => lanes.filter((lane) => shades[lane] === shade);
    const needed = lanes.filter((lane) => shades[lane] !== null);
    const followed = needed.filter((lane) => carriers[row].includes(lane));
    return svg(
      "g",
      { opacity: isSkipped || (is_after && step > current?.step) ? 0.2 : 1 },
      svg(isNow ? "text.tick.now" : "text.tick", { x: 0, y: y(row) + 10 }, label),
      svg("path.slot", { d: path(row, having(null), () => isNow) }),
      [...new Set(needed.map((lane) => shades[lane]))].map((shade) =>
        svg("path.lane", { d: path(row, having(shade)), color: css(colorOf(shade)) }),
      ),
      svg("path.strong", { d: path(row, followed, (from) => carriers[row - 1].includes(from)) }),
      (isNow ? lanes : needed).map((lane) => number(row, lane)),
    );
  }

  function onpointermove({ currentTarget, clientX }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    const lane = Math.floor((((clientX - left) / width) * WIDTH - GUTTER) / pitch);
    if (lane in lanes) hover({ thread: first + lane });
  }
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${y(rows.length - 1) + NODE + 2}`, onpointermove },
    tick(0, 8, "lane"),
    lanes.filter((lane) => lane % 4 === 0).map((lane) => tick(x(lane), 8, String(lane), "middle")),
    rows.map(level),
  );
  const meaning = value(0, 0) === null ? "counts the lanes combined so far" : "is what the register holds";
  const invalid = rows.at(-1).counts.includes(null) && current ? " A ? was read from a lane that does not exist." : "";
  const words = `A number ${meaning}. Grey values are never used.${invalid}`;
  const legend = h("span.note", isSkipped ? "This warp skips these shuffles." : words);
  const title = h("span", h("b", "shuffle"), " ", h("code", phases[0].buffer));
  return h(".card.wide", { "data-kind": "shuffle" }, h(".row", title, legend), drawing);
}
