// The row of a kernel's phases, and playing through them.

import { button, h } from "./dom.js";

const [PHASE_MS, ITERATION_MS, MOST_TICKS] = [1100, 330, 8];

/** `go(phase | null, loops)` moves the selection. `loopOf(phase)` is the variable to play through, if any. */
export function stepper(phases, go, loopOf) {
  let [current, timer] = [null, null];
  const move = (phase) => {
    stop();
    go(phase ?? null, {});
  };
  const by = (n) => move(phases[((current?.number ?? -1) + n + phases.length + 1) % (phases.length + 1)]);

  function* film() {
    for (const phase of phases.slice(current && current !== phases.at(-1) ? current.number : 0)) {
      const loop = loopOf(phase);
      const ticks = loop ? Math.min(MOST_TICKS, loop.hi - loop.lo + 1) : 0;
      for (let n = 0; n < ticks; n++) yield [phase, { [loop.name]: loop.lo + n }, ITERATION_MS];
      yield [phase, {}, ticks ? ITERATION_MS : PHASE_MS];
    }
  }
  function stop() {
    clearTimeout(timer);
    timer = null;
    play.textContent = "Play";
  }
  function start() {
    const frames = film();
    const tick = () => {
      const { value, done } = frames.next();
      if (done || !element.isConnected) return move(null);
      go(value[0], value[1]);
      timer = setTimeout(tick, value[2]);
    };
    play.textContent = "Pause";
    tick();
  }

  const play = button("Play", "Play or pause", () => (timer ? stop() : start()));
  const chip = (phase, ...label) =>
    h(
      "button.chip",
      {
        type: "button",
        onclick: () => move(phase),
        title: phase ? `Step ${phase.step}. ${phase.words}` : "Every step at once",
      },
      label,
    );
  const isFirstOfStep = (phase) => phases[phase.number - 1]?.step !== phase.step;
  const chips = phases.map((phase) => {
    const continues = phase.tree !== null && phase.tree !== phase.step && phase.detail;
    const element = chip(
      phase,
      !continues && isFirstOfStep(phase) && h("small", String(phase.step)),
      continues ? phase.detail : `${phase.kind} ${phase.detail}`.trim(),
    );
    element.dataset.kind = phase.kind;
    return element;
  });
  const all = chip(null, "all steps");
  const element = h(
    ".row.steps",
    play,
    button("‹", "Previous step", () => by(-1)),
    button("›", "Next step", () => by(1)),
    h(".chips", all, chips),
  );
  element.by = by;
  element.set = (phase) => {
    current = phase;
    all.setAttribute("aria-pressed", !phase);
    chips.forEach((one, n) => one.setAttribute("aria-pressed", n === phase?.number));
  };
  return element;
}
