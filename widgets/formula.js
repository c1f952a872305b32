// Python's typeset formulas, with their variables in italics or their numbers put in. They are virtual nodes.

import { h } from "./vdom.js";

const NAME = /([\p{L}_][\p{L}\p{N}_]*)/u;

export const listed = (parts, separator = ", ") => parts.flatMap((part, n) => (n ? [separator, part] : [part]));

/** `values`, if given, has the number for each of `names`. */
export function formula(text, names, values) {
  const pieces = text.split(NAME).map((piece) => {
    const n = names.indexOf(piece);
    if (n < 0) return piece;
    return values ? h("b", { title: piece }, values[n] < 0 ? `(${values[n]})` : String(values[n])) : h("i", piece);
  });
  return h("span.formula", pieces);
}

/** A relation's results, in its variables or, given a point, in numbers. */
export const results = (relation, point, skip = 0) =>
  listed(relation.formulas.slice(skip).map((text) => formula(text, relation.names, point)));

const LONGEST_REPEATED = 40;

/** The first guard that a point fails, with its numbers put in. A short one is first given in its variables. */
export function failure(relation, point) {
  relation.evaluate(point);
  const text = relation.conditions[relation.guards.findIndex((guard) => !relation.passes([guard]))];
  if (!text) return "another case applies";
  const general = text.length <= LONGEST_REPEATED && ["only if ", formula(text, relation.names), ", and "];
  return [general, formula(text, relation.names, point), " is false"];
}
