// What is under the pointer, in words: each access with the numbers put into its formula.

import { counted, formula, h, subscripted } from "./dom.js";
import { isInside } from "./frame.js";

const MOST_NAMED = 8;
const VERBS = {
  load: "loads",
  store: "stores",
  "shared read": "reads",
  "shared write": "writes",
  registers: "updates",
};

const listed = (parts) => parts.flatMap((part, n) => (n ? [", ", part] : [part]));

/** A relation's results as formulas: in its variables or, given a point, in numbers. */
export const results = (relation, point, skip = 0) =>
  listed(relation.formulas.slice(skip).map((text) => formula(text, relation.names, point)));

/** The first guard that a point fails, with its numbers put in. */
export function failure(relation, point) {
  relation.holds(point);
  const n = relation.guards.findIndex((guard) => !relation.passes([guard]));
  return n < 0 ? "another case applies" : [formula(relation.conditions[n], relation.names, point), " is false"];
}

export function threadWords(launch, block, thread) {
  return [
    h("b", `thread ${thread}`),
    ` (warp ${Math.floor(thread / launch.warp)}, lane ${thread % launch.warp}) of block ${block}`,
  ];
}

/** The numbers that an event puts into the formulas, by name. */
export function variableWords({ touch: { relation }, point }) {
  const named = relation.variables.flatMap((v, n) =>
    v.hi > v.lo ? [h("span.formula", h("i", v.name), " = ", h("b", String(point[n])))] : [],
  );
  return h("span.note.variables", listed(named));
}

export function elementWords(launch, panel, index, { events, complete }) {
  const verb = panel.touches[0].isWrite ? "written" : "read";
  const name = h("b", subscripted(panel.array.name, index));
  if (!events.length) return [name, complete ? ` is ${verb} by no thread` : `: the search found no thread in time`];
  const who = [...new Set(events.map(({ point }) => `${launch.blockOf(point)},${point[0]}`))].map((key) =>
    key.split(",").map(Number),
  );
  if (who.length === 1 && complete)
    return [name, ` is ${verb} by `, threadWords(launch, ...who[0]), events.length > 1 && `, ${events.length} times`];
  const named = who
    .slice(0, MOST_NAMED)
    .map(([block, thread], n) => (block === who[n - 1]?.[0] ? `${thread}` : `block ${block}: ${thread}`));
  return [
    name,
    ` is ${verb} by ${complete ? "" : "at least "}${counted(who.length, "thread")} (${named.join(", ")}${who.length > MOST_NAMED ? ", …" : ""})`,
  ];
}

/** One row of the table: the general formula and, for an event, the same with its numbers and its result. */
export function accessRow(launch, { touch, point, index }) {
  const { relation, buffer } = touch;
  const skip = Number(touch.space === "local");
  const indexed = (at) => (relation.formulas.length > skip ? [buffer, "[", results(relation, at, skip), "]"] : buffer);
  if (!point) {
    const guards = relation.conditions.map((text) => formula(text, relation.names));
    return h(
      "tr",
      h("th", touch.kind),
      h("td", { colspan: 2 }, indexed(), guards.length > 0 && h("span.note", " if ", listed(guards))),
    );
  }
  const who = h("th", `thread ${point[0]} ${index ? VERBS[touch.kind] : "skips"}`);
  if (!index) return h("tr.skipped", who, h("td", buffer), h("td", failure(relation, point)));
  const value = launch.valueOf({ touch, point });
  const { array } = launch.panels.find((panel) => panel.touches.includes(touch));
  const outcome = [
    h("b", subscripted(buffer, index.slice(skip))),
    value !== null && ` = ${value}`,
    !isInside(array, index) && h("span.badge.bad", "out of bounds"),
  ];
  return h("tr", who, h("td", outcome), h("td", relation.formulas.length > skip && results(relation, point, skip)));
}

/** The lane that a shuffle fetches from and, with a replay, what the register holds before and after. */
export function shuffleRows(launch, { lanes, step, buffer }, block, thread, loops) {
  if (thread === null) return h("tr", h("th", "shuffle"), h("td", `${buffer} of lane `, results(lanes)));
  const pointOf = (one) => lanes.box({ ...loops, ...launch.fixed(block, one) }).lo;
  const [point, lane] = [pointOf(thread), thread % launch.warp];
  const from = launch.fetches({ lanes }, block, Math.floor(thread / launch.warp), loops)[lane];
  if (from === null) return h("tr.skipped", h("th", `thread ${thread} skips`), h("td", failure(lanes, point)));
  const held = (when, one) => launch.replay?.shuffles[step]?.[when][launch.position(lanes, pointOf(one))] ?? null;
  const source = from < 0 ? "garbage, for there is no such lane" : `${buffer} of lane ${from}`;
  const values =
    from >= 0 &&
    held(0, thread) !== null &&
    `had ${held(0, thread)}, fetched ${held(0, thread - lane + from)}, now has ${held(1, thread)}`;
  return [
    h("tr", h("th", `thread ${thread} fetches`), h("td", h("b", source)), h("td", results(lanes, point))),
    values && h("tr", h("th"), h("td", { colspan: 2 }, values)),
  ];
}
