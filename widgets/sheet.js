// A sheet of findings above the scenes that they are about: comparisons, plots, a program's costs, and verdicts.

import { h, put, table } from "./dom.js";
import { figure } from "./figure.js";
import { tiles, verdictList } from "./findings.js";
import { listen } from "./host.js";

const stressed = (row) => row.map((cell) => (row[1] === row[2] ? h("span.note", cell) : h("b", cell)));

export function sheetView(scene, host, header, framed) {
  const findings = h(".stack");
  const sides = (scene.sides ?? []).map((side) => h(".side", framed(side.scene, host.child(side.key))));

  function draw({ title, summary, verdict, problems = [], words = [], figures, rows, contrast, ...rest }) {
    put(header.title, title);
    put(header.summary, summary);
    sides.forEach((side, n) => put(side.querySelector(".xv-title"), rest.sides[n].label || rest.sides[n].scene.title));
    put(
      findings,
      problems.map((text) => h("p.bad", text)),
      verdict && verdictList(verdict, (selection) => host.select(selection)),
      figures && tiles(figures),
      rows && table(rows[0], rows.slice(1).map(contrast ? stressed : (row) => row)),
      rest.figure && figure(rest.figure),
      words.map((text) => h("p", text)),
    );
  }

  draw(scene);
  listen(findings, "scene", () => draw(host.scene));
  return h(".stack", findings, sides.length > 0 && h(".sides", sides));
}
