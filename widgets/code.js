// A kernel's code at every level, side by side. Pointing at a line highlights the lines of the same step,
// and more strongly those of the same instruction.

import { h, press, put } from "./dom.js";
import { listen } from "./host.js";
import { css, pick } from "./paint.js";

export function codeView({ panes, aliases }, hues, host) {
  const hiddenAtFirst = new Set(["LLVM IR", "SASS"]);
  const namesOf = (name) =>
    new Set(
      name
        .split(" ")
        .flatMap((one) => (Object.hasOwn(aliases, one) ? [one, ...aliases[one]] : [one]))
        .filter(Boolean),
    );
  let pinned = null;

  const views = panes.map(({ title, meaning, lines }) => {
    const rows = lines.map(([text, step, name]) => {
      const element = h(".line", { "data-step": step }, h("span.step", step >= 0 ? String(step) : ""), h("span", text));
      if (step >= 0) element.style.borderColor = css(pick(hues, step));
      element.row = { element, step, names: step < 0 ? namesOf(name) : new Set(name ? [name] : []) };
      return element.row;
    });
    const rowOf = (event) => event.target.closest(".xv-line")?.row ?? null;
    const choose = (row) => {
      pinned = row === pinned ? null : row;
      host.select({ step: pinned?.step >= 0 ? pinned.step : null, phase: null });
    };
    const onkeydown = (event) => {
      const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      const row = by && rows[rows.indexOf(pinned) + by];
      if (!row) return;
      event.preventDefault();
      choose(row);
      row.element.scrollIntoView({ block: "nearest" });
    };
    const listeners = {
      onpointerover: (event) => light(rowOf(event)),
      onpointerleave: rest,
      onclick: (event) => choose(rowOf(event)),
      onkeydown,
    };
    const scroller = h(
      ".lines",
      { tabindex: 0, ...listeners },
      h(
        "div",
        rows.map((row) => row.element),
      ),
    );
    const element = h(".pane", { "data-title": title }, h(".role", title, h("span.note", meaning)), scroller);
    return { title, rows, scroller, element };
  });

  function light(source) {
    const { step = -1, names = new Set() } = source ?? {};
    for (const { rows, scroller } of views) {
      const isNamed = (row) =>
        [...row.names].some((name) => names.has(name)) && (step < 0 || row.step < 0 || row.step === step);
      const levels = rows.map((row) =>
        row === source || isNamed(row) ? "strong" : step >= 0 && row.step === step ? "soft" : "",
      );
      rows.forEach(({ element }, n) => {
        if (element.dataset.lit !== levels[n]) element.dataset.lit = levels[n];
      });
      const first = rows[levels.includes("strong") ? levels.indexOf("strong") : levels.indexOf("soft")]?.element;
      if (!first || rows.includes(source)) continue;
      const top = first.offsetTop - scroller.scrollTop;
      if (top < 0 || top > scroller.clientHeight - 30) scroller.scrollTop = first.offsetTop - 40;
    }
  }

  function rest() {
    const step = host.selection.step ?? -1;
    light(pinned?.step === step ? pinned : { step });
  }

  // Compiled code starts with declarations, which are of little interest.
  function scrollToFirstStep({ rows, scroller }) {
    scroller.scrollTop = (rows.find((row) => row.step >= 0)?.element.offsetTop ?? 0) - 32;
  }

  const toggle = (view) => {
    const { title, element } = view;
    element.hidden = hiddenAtFirst.has(title);
    const button = h("button", { type: "button", "aria-pressed": String(!element.hidden) }, title);
    button.onclick = () => {
      element.hidden = !element.hidden;
      press(button, !element.hidden);
      scrollToFirstStep(view);
      rest();
    };
    return button;
  };
  const hint = h("span.note", "Point at a line to see what it came from and became. The number is its step.");
  const element = h(".code");
  listen(element, "select", rest);
  // A pane cannot be scrolled until it is in the page.
  requestAnimationFrame(() => {
    scrollToFirstStep(views.findLast((view) => !view.element.hidden));
    rest();
  });
  const isSource = ({ title }) => ["Python", "HLO", "maps"].includes(title);
  const row = (chosen) =>
    h(
      ".panes",
      chosen.map((view) => view.element),
    );
  return put(
    element,
    h(".row", h(".choice", views.map(toggle)), hint),
    row(views.filter(isSource)),
    row(views.filter((view) => !isSource(view))),
  );
}
