// A hand-written kernel's view: its verdict, and its tabs.

import { codeView } from "./code.js";
import { NoPythonError, awaited, button, choice, h, put, table } from "./dom.js";
import { figure } from "./figure.js";
import { statusBadge, tiles, verdictList } from "./findings.js";
import { listen } from "./host.js";
import { glossary } from "./key.js";
import { Lines } from "./lines.js";

const SIGNS = { "+": ".good", "-": ".bad", " ": ".note" };

function fixView({ words, changes }) {
  const line = ([sign, number, text]) => h(SIGNS[sign], `${sign} ${String(number ?? "").padStart(4)} ${text}`);
  return h(".fix", h("b", words), h(".diff", changes.map(line)));
}

/** One line if all is well. A fault gets its cause or its fix, and a button that shows it. */
function verdictBanner(verdict, show) {
  const { status, kind, reason, cause, fix, answers } = verdict;
  const selection = answers.find((answer) => answer.selection)?.selection;
  if (status !== "refuted") {
    const words = answers.map(({ question, status, words }) => `${question} ${status}${words && `: ${words}`}.`);
    return h(
      ".verdict.brief",
      { title: words.join("\n") },
      statusBadge(status),
      " ",
      h("span.note", reason || verdict.proved),
    );
  }
  return h(
    ".verdict.refuted",
    h(
      "p",
      h("span.badge.bad", kind),
      ` ${reason[0].toUpperCase()}${reason.slice(1)}. `,
      selection && button("show", "Show this fault", () => show(selection)),
    ),
    fix ? fixView(fix) : cause && h("p.note", cause),
  );
}

function costsByLine({ advice, figures, header, rows, worst, findings, fixes, method, limits }, show) {
  const withButtons = rows.map(([number, text, ...rest], n) => [
    number,
    h("code", text),
    ...rest,
    button("show", `Show line ${number}`, () => show(worst[n])),
  ]);
  return h(
    ".stack",
    table([...header, ""], withButtons),
    findings.length > 0 &&
      h(
        "ul.reasons",
        findings.map((finding) => h("li", finding)),
      ),
    fixes.map(fixView),
    h("p", advice, " ", h("span.note", method)),
    tiles(figures),
    figure(limits),
  );
}

export function sourceView(scene, host, header) {
  const show = (selection) => host.select(selection);
  const verdict = scene.verdict ? Promise.resolve(scene.verdict) : host.ask("verdict");
  const tabs = {
    threads: () => new Lines(scene, host).element,
    code: () => awaited(host.ask("code"), (code) => codeView(code, scene.palette.warp, host)),
    costs: () =>
      h(
        ".stack",
        awaited(host.ask("costs"), (costs) => costsByLine(costs, show)),
        h(".role", "is it right?"),
        awaited(verdict, (answer) => verdictList(answer, show)),
        glossary(scene.glossary),
      ),
  };
  const [banner, body, made] = [h("div", h(".verdict.brief", h("span.note", "Checking…"))), h("div"), {}];
  verdict.then(
    (answer) => put(banner, verdictBanner(answer, show)),
    (error) => put(banner, !(error instanceof NoPythonError) && h("p.problem", error.message)),
  );
  const element = h("div", banner, body);
  const chooser = choice("View", Object.keys(tabs), (tab) => host.select({ tab }));

  function update() {
    const tab = Object.hasOwn(tabs, host.selection.tab) ? host.selection.tab : "threads";
    chooser.set(tab);
    made[tab] ??= body.appendChild(tabs[tab]());
    for (const [name, part] of Object.entries(made)) part.hidden = name !== tab;
  }

  put(header.tabs, chooser);
  listen(element, "select", update);
  update();
  return element;
}
