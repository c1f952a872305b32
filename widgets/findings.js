// Reports and verdicts. Each finding has a button that opens the explorer at the thread that shows it.

import { button, h, table } from "./dom.js";
import { figure } from "./figure.js";

const TONES = { proved: ".good", refuted: ".bad", unknown: "" };

export const statusBadge = (status) => h(`span.badge${TONES[status]}`, status);

export function verdictList({ answers }, show) {
  const row = (answer, n) =>
    h(
      "li",
      statusBadge(answer.status),
      h("span", answer.question, " ", answer.words && h("b", answer.words)),
      answer.selection && button("show", "Show this counterexample", () => show(answer.selection, n)),
    );
  return h("ul.answers", answers.map(row));
}

export function costBadges({ sectorEfficiency, bankPasses, time }) {
  return [
    sectorEfficiency !== null &&
      h(
        `span.badge${sectorEfficiency >= 0.75 ? ".good" : ".bad"}`,
        `${Math.round(100 * sectorEfficiency)}% of sector bytes used`,
      ),
    bankPasses !== null &&
      (bankPasses > 1
        ? h("span.badge.bad", `${+bankPasses.toFixed(1)}-way bank conflict`)
        : h("span.badge.good", "no bank conflict")),
    h("span.note", `modelled time ${time} (not measured)`),
  ];
}

export const tiles = (figures) =>
  h(
    ".tiles",
    figures.map(([name, value]) => h("div", h(".note", name), h("b", value))),
  );

export function costsView({ advice, figures, header, rows, worst, limits, exact }, show) {
  const withButtons = rows.map((row, n) => [...row, button("show", "Show this warp", () => show(worst[n]))]);
  const note = !exact && h("p.note", "Counted on an even sample of the warps.");
  return h(".stack", h("p", advice), tiles(figures), table([...header, ""], withButtons), note, figure(limits));
}
