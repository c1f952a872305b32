// The knobs. Python makes the changed kernel; if it refuses, the reason shows here and the picture stays.

import { awaited, button, h, menu, put } from "./dom.js";
import { costBadges, statusBadge } from "./findings.js";

const TYPING_MS = 350;
const textOf = (value) => (value === null ? "auto" : value === true ? "on" : value === false ? "off" : String(value));

/** As `put`, but children that stay are not moved, because moving an element takes the focus from it. */
function arrange(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach(
    (child, n) => parent.children[n] === child || parent.insertBefore(child, parent.children[n] ?? null),
  );
}

/** `changed(scene)` gets the new kernel's scene, and `show(selection)` opens a counterexample. */
export function knobsView(host, changed, show) {
  const [fields, problem, status] = [h(".fields"), h("p.problem", { role: "alert" }), h(".row.status")];
  const notice = h("p.notice", { role: "status" });
  const reset = button("reset", "Reset all knobs", () => turn("all", null));
  const made = new Map();
  let turns = 0;

  async function turn(name, value, field) {
    const mine = ++turns;
    try {
      const { scene, knobs, notices } = await host.ask("turn", { name, value });
      changed(scene);
      if (mine !== turns) return;
      draw(knobs);
      put(notice, notices.join(" "));
    } catch (error) {
      if (mine !== turns) return;
      put(problem, error.message);
      field?.setAttribute("aria-invalid", true);
    }
  }

  function textBox(name, value, isMap) {
    const size = isMap ? null : Math.max(8, value.length + 1);
    const input = h("input", { type: "text", "aria-label": name, spellcheck: "false", size });
    let timer = null;
    function send() {
      clearTimeout(timer);
      if (!input.isConnected || input.value === input.applied) return;
      input.applied = input.value;
      turn(name, input.value.trim() || null, input);
    }
    // Text is applied after a pause in typing, on Enter, and on leaving the box. A pause applies no empty text.
    input.addEventListener("input", () => {
      clearTimeout(timer);
      if (input.value.trim()) timer = setTimeout(send, TYPING_MS);
    });
    input.addEventListener("keydown", ({ key }) => key === "Enter" && send());
    input.addEventListener("change", send);
    return input;
  }

  /** A knob's label and control. They are kept between answers, so that typing and the focus are never disturbed. */
  function field({ name, value, choices, isMap, isSet }) {
    const key = JSON.stringify([name, choices]);
    if (!made.has(key)) {
      const entries = choices?.map((choice) => [choice, textOf(choice)]);
      const control = choices
        ? menu(name, entries, value, (chosen) => turn(name, chosen, control))
        : textBox(name, value, isMap);
      made.set(key, h(isMap ? "label.knob.map" : "label.knob", h("span.note", name), control));
    }
    const label = made.get(key);
    const control = label.lastChild;
    label.classList.toggle("xv-set", isSet);
    control.removeAttribute("aria-invalid");
    const isBeingTyped =
      control === document.activeElement && (control.value.trim() || control.value !== control.applied);
    if (choices) control.selectedIndex = choices.indexOf(value);
    else if (!isBeingTyped) control.value = control.applied = value;
    return label;
  }

  function draw(knobs) {
    reset.hidden = !knobs.some((knob) => knob.isSet);
    const group = (isMap) => knobs.filter((knob) => knob.isMap === isMap).map(field);
    arrange(fields, [...group(false), reset, ...group(true)]);
    put(problem);
    const verdict = ({ status, reason, answers }) => {
      const { selection } = answers.find((answer) => answer.selection) ?? {};
      return [
        statusBadge(status),
        reason && h("span", reason),
        selection && button("show", "Show the counterexample", () => show(selection)),
      ];
    };
    put(status, awaited(host.ask("costs"), costBadges), awaited(host.ask("verdict"), verdict));
  }

  return h(
    ".knobs",
    awaited(host.ask("knobs"), (knobs) => {
      draw(knobs);
      return [fields, problem, notice, status];
    }),
  );
}
