// A program's launches in order, joined by arcs to those that feed them. A click opens a kernel below.

import { awaited, h, press, put, svg } from "./dom.js";
import { listen } from "./host.js";
import { css } from "./paint.js";

const [ROW, GUTTER, FILTERED_FROM] = [22, 64, 12];

export function programView({ rows, problems, ready }, host, _header, framed) {
  const [detail, opened] = [h(".readout", { style: "--rows: 1" }), h(".opened")];
  const arcs = svg("svg.arcs", { width: GUTTER });
  const most = Math.max(1, ...rows.map((row) => row.bytes));
  // Scenes that came with the program. Each is used only once, because knobs may then change it.
  const unused = new Map(Object.entries(ready));
  let [current, visible, drawn] = [undefined, rows.map((_, n) => n), []];

  const open = (row) => {
    const name = row.isKernel && row.name !== current ? row.name : null;
    host.select({ open: name, step: null, phase: null, block: 0, thread: null, loops: {}, element: null });
  };
  const lines = rows.map((row, n) => {
    const listeners = { onclick: () => open(row), onpointerenter: () => light(n), onfocus: () => light(n) };
    const bar = h(
      "span.bar",
      h("span", { style: `width: ${(100 * row.bytes) / most}%; background: ${css(row.color)}` }),
    );
    const dot = h("span.dot", { style: `background: ${css(row.color)}` });
    return h(
      "button.launch",
      { type: "button", ...listeners },
      dot,
      h("b", row.name),
      [row.what, row.shape, row.roles].map((text) => h("span.note", text)),
      bar,
      h("span.note", row.size),
    );
  });

  function light(n) {
    const [row, near] = [rows[n], new Set()];
    for (const { ends, path } of drawn) {
      path.classList.toggle("xv-strong", ends.includes(n));
      if (ends.includes(n)) for (const end of ends) near.add(end);
    }
    lines.forEach((line, k) => line.classList.toggle("xv-near", near.has(k)));
    if (!row)
      return put(
        detail,
        h("p", "Click a kernel to open it."),
        h("p.note", "Arcs join a launch to those that feed it."),
      );
    put(
      detail,
      h("p", h("b", row.name), ` reads ${row.reads.join(", ") || "nothing"}; writes ${row.writes.join(", ")}.`),
      h("p.note", [...row.why, ...row.notes].join(" ")),
    );
  }

  function layOut() {
    const place = new Map(visible.map((n, k) => [n, k]));
    lines.forEach((line, n) => (line.hidden = !place.has(n)));
    drawn = visible.flatMap((n) =>
      rows[n].feeders
        .filter((feeder) => place.has(feeder))
        .map((feeder) => {
          const [from, to] = [feeder, n].map((end) => (place.get(end) + 0.5) * ROW);
          const left = GUTTER - Math.min(GUTTER - 2, 5 + 7 * Math.abs((to - from) / ROW) ** 0.5);
          const d = `M${GUTTER} ${from}Q${left} ${from} ${left} ${from + 10}V${to - 10}Q${left} ${to} ${GUTTER} ${to}`;
          return { ends: [feeder, n], path: svg("path", { d }) };
        }),
    );
    put(
      arcs,
      drawn.map(({ path }) => path),
    ).setAttribute("height", visible.length * ROW);
  }

  function filter({ target }) {
    const words = target.value.toLowerCase().split(" ");
    const matches = (row) =>
      words.every((word) =>
        [row.name, row.what, row.shape, row.roles, row.notes].join(" ").toLowerCase().includes(word),
      );
    visible = rows.flatMap((row, n) => (matches(row) ? [n] : []));
    layOut();
  }

  function update() {
    if (current === (host.selection.open ?? null)) return;
    current = host.selection.open ?? null;
    lines.forEach((line, n) => press(line, rows[n].name === current));
    if (current === null) return put(opened);
    const inner = host.child(current);
    const draw = (scene) => framed(scene, inner);
    put(opened, unused.has(current) ? draw(unused.get(current)) : awaited(inner.ask("scene"), draw));
    unused.delete(current);
  }

  const search =
    rows.length > FILTERED_FROM &&
    h("input", {
      type: "search",
      placeholder: "Filter by name, emitter, shape or source",
      "aria-label": "Filter",
      size: 40,
      oninput: filter,
    });
  const list = h(
    ".launches",
    { onpointerleave: () => light(rows.findIndex((row) => row.name === current)) },
    h(
      ".columns",
      ["", "in launch order", "emitter", "result", "built around", "operands and results"].map((text) =>
        h("span.note", text),
      ),
    ),
    arcs,
    h("div", lines),
  );
  const element = h(
    ".program",
    problems.map((problem) => h("p.problem", problem)),
    search,
    list,
    rows.length > 1 && detail,
    opened,
  );
  listen(element, "select", update);
  listen(element, "scene", () => {
    rows = host.scene.rows;
    lines.forEach((line, n) => put(line.querySelector(".xv-note"), rows[n].what));
  });
  layOut();
  light(-1);
  update();
  return element;
}
