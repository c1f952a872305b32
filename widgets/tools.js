// The controls under a grid: an overview to drag, zoom buttons, a menu of axes, and a slider for each other axis.

import { button, clamp, h, menu, slider } from "./dom.js";
import { isInside } from "./frame.js";

const OVERVIEW = 22;

export function gridTools(grid) {
  const { dims, lows, axisNames, axes, stacked } = grid.array;
  const varying = dims.map((_, d) => d).filter((d) => dims[d] > 1 || axes?.includes(d));
  const pairs = varying.flatMap((a) => varying.filter((b) => b !== a).map((b) => [a, b]));
  const entries = [
    ...pairs.map(([a, b]) => [`${a},${b}`, `${axisNames[a]} ↓ ${axisNames[b].replace("axis ", "")} →`]),
    ["null", stacked ? "all slices" : "memory order"],
  ];
  const arrange = (key) => grid.arrange(pairs.find((pair) => String(pair) === key) ?? null);
  const slicer = (d) => slider(axisNames[d], lows[d], lows[d] + dims[d] - 1, (value) => grid.setSlice(d, value));
  let [sliced, slicers] = [[], []];

  function jump(event) {
    if (!event.buttons) return;
    overview.setPointerCapture(event.pointerId);
    const { left, top, width, height } = overview.getBoundingClientRect();
    grid.pan(
      Math.round(((event.clientY - top) / height) * grid.extent[0] - grid.frame.rows / 2),
      Math.round(((event.clientX - left) / width) * grid.extent[1] - grid.frame.columns / 2),
    );
  }
  const label = `Go to an index of ${grid.array.name}`;
  const indexBox = h("input.index", { type: "text", placeholder: "go to", "aria-label": label, title: label });
  indexBox.addEventListener("keydown", ({ key }) => {
    if (key !== "Enter") return;
    const index = indexBox.value
      .replace(/[[\]()]/g, "")
      .trim()
      .split(/[\s,]+/)
      .map((text) => Number(text || NaN));
    const isValid = index.length === dims.length && index.every(Number.isInteger) && isInside(grid.array, index);
    const ends = (offset) => dims.map((size, d) => lows[d] + offset * (size - 1)).join(", ");
    indexBox.setCustomValidity(isValid ? "" : `Type an index from ${ends(0)} to ${ends(1)}.`);
    if (indexBox.reportValidity()) grid.goTo(index);
  });
  indexBox.addEventListener("input", () => indexBox.setCustomValidity(""));
  const [part, notice] = [h(".window"), h("span.note", { hidden: true }, "partly drawn: zoom in")];
  const title = "The whole array, and the part in sight. Drag to move.";
  const overview = h(".overview", { title, onpointerdown: jump, onpointermove: jump }, part);
  const row = h(
    ".row",
    overview,
    button("−", "Zoom out", () => grid.zoomBy(-1)),
    button("+", "Zoom in", () => grid.zoomBy(1)),
    pairs.length > 0 && menu("Rows and columns", entries, String(axes), arrange),
    indexBox,
    notice,
  );
  const element = h(".tools", row);

  element.set = (frame, isPartial) => {
    const [rows, columns] = grid.extent;
    const width = clamp((OVERVIEW * columns) / rows, 14, 44);
    const across = Math.max(4, (width * frame.columns) / columns);
    const down = Math.max(4, (OVERVIEW * frame.rows) / rows);
    const along = (first, spare, room) => `${spare ? Math.round((first / spare) * room) : 0}px`;
    overview.hidden = frame.size === rows * columns;
    Object.assign(overview.style, { width: `${width}px`, height: `${OVERVIEW}px` });
    Object.assign(part.style, {
      width: `${across}px`,
      height: `${down}px`,
      left: along(frame.left, columns - frame.columns, width - across),
      top: along(frame.top, rows - frame.rows, OVERVIEW - down),
    });
    notice.hidden = !isPartial;
    const others = frame.sliced.filter((d) => dims[d] > 1);
    if (String(others) !== String(sliced)) {
      for (const control of slicers) control.remove();
      [sliced, slicers] = [others, others.map(slicer)];
      element.append(...slicers);
    }
    sliced.forEach((d, n) => slicers[n].set(frame.slice[d]));
  };
  return element;
}
