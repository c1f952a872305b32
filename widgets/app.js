// The frame around every view, and the table of views.

import { button, h, put } from "./dom.js";
import { kernelView } from "./kernel.js";
import { isUsedByControl } from "./keyboard.js";
import { mapView } from "./map.js";
import { programView } from "./program.js";
import { propagationView, tupleView } from "./propagation.js";
import { reshapeView } from "./reshape.js";
import { save } from "./save.js";
import { sheetView } from "./sheet.js";
import { sourceView } from "./source.js";

const VIEWS = {
  kernel: kernelView,
  map: mapView,
  program: programView,
  propagation: propagationView,
  reshape: reshapeView,
  sheet: sheetView,
  source: sourceView,
  tuple: tupleView,
};

/** A scene under its title. A view returns its body, and may fill `header.tabs` and rewrite the rest of `header`. */
function framed(scene, host) {
  const header = { title: h("b.title", scene.title), summary: h("span.summary", scene.summary), tabs: h("span.tabs") };
  const body = VIEWS[scene.kind](scene, host, header, framed);
  const element = h("section.view", { "data-kind": scene.kind });
  const saves = ["svg", "png"].map((type) =>
    button(type.toUpperCase(), `Save as ${type.toUpperCase()}`, () => save(element, scene.title, type)),
  );
  return put(
    element,
    h("header", h(".heading", header.title, header.summary), header.tabs, h("span.saves", saves)),
    body,
  );
}

export function createRoot() {
  return h(".root", { onkeydown: (event) => isUsedByControl(event) && event.stopPropagation() });
}

export function mount(root, scene, host) {
  put(root, framed(scene, host));
}
