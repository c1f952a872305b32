// The row of a kernel's phases, and playing through them.

import { button, h, press } from "./dom.js";

const [PHASE_MS, ITERATION_MS, MOST_TICKS] = [1100, 330, 8];

/**
 * Steps are grouped under the names in `stages`. `go(phase | null, loops)` moves the selection.
 * `loopOf(phase)` is the variable to play through, if any.
 */
export function stepper({ phases, stages }, go, loopOf) {
  let [current, timer, skipped] = [null, null, []];
  const move = (phase) => {
    stop();
    go(phase ?? null, {});
  };
  const by = (n) => move(phases[((current?.number ?? -1) + n + phases.length + 1) % (phases.length + 1)]);

  function* playback() {
    for (const phase of phases.slice(current && current !== phases.at(-1) ? current.number : 0)) {
      if (skipped[phase.number]) continue;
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
    const frames = playback();
    const tick = () => {
      if (!element.isConnected) return stop();
      const { value: [phase, loops, wait] = [] } = frames.next();
      if (!phase) return move(null);
      go(phase, loops);
      timer = setTimeout(tick, wait);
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
  // The phases of one step are joined, and so are the shuffles of one tree.
  const groups = new Map();
  const chips = phases.map((phase) => {
    const key = phase.tree ?? phase.step;
    const isFirst = !groups.has(key);
    const name = phase.lanes && !isFirst ? phase.detail || phase.kind : `${phase.kind} ${phase.detail}`.trim();
    const element = chip(phase, isFirst && h("small", String(phase.step)), name);
    element.dataset.kind = phase.kind;
    groups.set(key, [...(groups.get(key) ?? []), element]);
    return element;
  });
  const all = chip(null, "all steps");
  const element = h(
    ".row.steps",
    play,
    button("‹", "Previous step", () => by(-1)),
    button("›", "Next step", () => by(1)),
    h(
      ".chips",
      h(".choice", all),
      [...groups].map(([step, group], n, entries) => [
        stages[step] && stages[step] !== stages[entries[n - 1]?.[0]] && [h(".break"), h("span.stage", stages[step])],
        h(".choice", group),
      ]),
    ),
  );
  element.by = by;
  /** `skips` says of each phase whether the block leaves it out. Play does too. */
  element.set = (phase, skips) => {
    [current, skipped] = [phase, skips];
    chips.forEach((one, n) => one.classList.toggle("xv-skipped", skips[n]));
    press(all, !phase);
    chips.forEach((one, n) => press(one, n === phase?.number));
  };
  return element;
}
