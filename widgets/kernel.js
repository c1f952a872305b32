// A kernel's view: its tabs, and the knobs above them.

import { codeView } from "./code.js";
import { awaited, choice, h, press, put } from "./dom.js";
import { figure } from "./figure.js";
import { costsView, verdictList } from "./findings.js";
import { listen } from "./host.js";
import { glossary } from "./key.js";
import { knobsView } from "./knobs.js";
import { Threads } from "./threads.js";

export function kernelView(scene, host, header) {
  const show = (selection) => host.select(selection);
  const tabs = {
    threads: () => new Threads(scene, host).element,
    code: () => awaited(host.ask("code"), (code) => codeView(code, scene.palette.warp, host)),
    costs: () =>
      h(
        ".stack",
        awaited(host.ask("costs"), (costs) => costsView(costs, show)),
        h(".role", "is it right?"),
        awaited(host.ask("verdict"), (verdict) => verdictList(verdict, show)),
        glossary(scene.glossary),
      ),
    why: () =>
      awaited(host.ask("why"), ({ fusion, reasons, source }) =>
        h(
          ".stack",
          figure(fusion),
          h(
            "ul.reasons",
            reasons.map((reason) => h("li", reason)),
          ),
          source && h("p.note", `From ${source}`),
        ),
      ),
  };
  const [above, body] = [h("div"), h("div")];
  const element = h("div", above, body);
  const chooser = choice("View", Object.keys(tabs), (tab) => host.select({ tab }));
  const knobs = h("button", { type: "button", onclick: () => host.select({ knobs: !host.selection.knobs }) }, "knobs");
  let made = {};

  function changed(next) {
    [scene, made] = [next, {}];
    put(header.summary, scene.summary);
    put(body);
    // A counterexample was about the previous kernel.
    if (host.selection.fault) host.select({ fault: null });
    update();
  }

  function update() {
    const tab = Object.hasOwn(tabs, host.selection.tab) ? host.selection.tab : "threads";
    chooser.set(tab);
    made[tab] ??= body.appendChild(tabs[tab]());
    for (const [name, part] of Object.entries(made)) part.hidden = name !== tab;
    above.hidden = !(host.selection.knobs && host.isLive);
    press(knobs, !above.hidden);
    if (!above.hidden && !above.firstChild) put(above, knobsView(host, changed, show));
  }

  put(header.tabs, chooser, host.isLive && knobs);
  listen(element, "select", update);
  update();
  return element;
}
