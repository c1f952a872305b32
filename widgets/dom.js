// Elements and controls. Strings always become text nodes, so names from HLO stay text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return put(element, ...children);
}

export const SVG = "http://www.w3.org/2000/svg";

/** Children as one list: arrays are flattened, and null and false are left out. */
export function flattened(children, list = []) {
  for (const child of children) {
    if (Array.isArray(child)) flattened(child, list);
    else if (child != null && child !== false) list.push(child);
  }
  return list;
}

/** Replace an element's children. */
export function put(element, ...children) {
  element.replaceChildren(...flattened(children));
  return element;
}

const selectors = new Map();

/** Split the arguments of `h` into a tag, attributes and children. */
export function parsed(selector, children) {
  if (!selectors.has(selector)) {
    const [tag, ...names] = selector.split(".");
    selectors.set(selector, { tag: tag || "div", classes: names.map((name) => `xv-${name}`).join(" ") });
  }
  const { tag, classes } = selectors.get(selector);
  const attributes = children[0]?.constructor === Object && !children[0].namespace ? children.shift() : {};
  return { tag, attributes: classes ? { class: classes, ...attributes } : attributes, children };
}

function maker(create) {
  return (selector, ...rest) => {
    const { tag, attributes, children } = parsed(selector, rest);
    return fill(create(tag), attributes, children);
  };
}

/** `h("span.note", {title}, ...children)` is a span of class xv-note. The tag defaults to div. */
export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS(SVG, tag));

export const clamp = (x, lo, hi) => Math.max(lo, Math.min(hi, x));
export const range = (n) => new Array(n).fill(0).map((_, k) => k);
const grouped = new Intl.NumberFormat("en-US").format;
export const counted = (n, noun, nouns = `${noun}s`) => `${grouped(n)} ${n === 1 ? noun : nouns}`;
export const subscripted = (name, index) => (index.length ? `${name}[${index.join(", ")}]` : name);

/** A copy of an object with one entry set or, if the value is null, left out. */
export function withEntry(entries, name, value) {
  return Object.fromEntries(Object.entries({ ...entries, [name]: value }).filter(([, x]) => x !== null));
}

export function button(label, title, onclick) {
  return h("button.button", { type: "button", title, "aria-label": title, onclick }, label);
}

export function press(element, isPressed) {
  if (element.ariaPressed !== String(isPressed)) element.ariaPressed = isPressed;
}

/** Buttons of which one is pressed. `set(value)` moves the mark without calling back. */
export function choice(label, values, onchange) {
  const buttons = values.map((value) => h("button", { type: "button", onclick: () => onchange(value) }, value));
  const element = h(".choice", { role: "group", "aria-label": label }, buttons);
  element.set = (chosen) => buttons.forEach((one, n) => press(one, values[n] === chosen));
  return element;
}

export function menu(label, entries, chosen, onchange) {
  const options = entries.map(([value, text]) => h("option", { selected: value === chosen }, text));
  const element = h("select", { "aria-label": label, title: label }, options);
  element.addEventListener("change", () => onchange(entries[element.selectedIndex][0]));
  return element;
}

/** A slider with a box for exact numbers. An empty box stands for null, and shows `blank`. */
export function slider(label, lo, hi, onchange, blank = "") {
  const send = ({ target }) => {
    const number = Math.round(Number(target.value));
    if (target.value !== "" && Number.isFinite(number)) onchange(clamp(number, lo, hi));
    else if (blank) onchange(null);
  };
  const ends = { min: lo, max: hi, step: 1 };
  const track = h("input", { type: "range", ...ends, "aria-label": `${label} slider`, oninput: send });
  const box = h("input", { type: "number", ...ends, "aria-label": label, placeholder: blank, onchange: send });
  box.style.width = `${Math.max(4, String(hi).length) + 4}ch`;
  const element = h(".slider", h("span.label", label), track, box);
  element.set = (value) => {
    if (track.value !== String(value ?? lo)) track.value = value ?? lo;
    if (box.value !== String(value ?? "")) box.value = value ?? "";
  };
  return element;
}

/** There is no Python to answer a question. Nothing has gone wrong, so it is not shown in red. */
export class NoPythonError extends Error {}

/** An element that shows `draw(answer)` once Python has answered, or why there is no answer. */
export function awaited(asking, draw) {
  const element = h("div", h("p.note", "Waiting for Python…"));
  asking.then(
    (answer) => put(element, draw(answer)),
    (error) => put(element, h(error instanceof NoPythonError ? "p.note" : "p.problem", error.message)),
  );
  return element;
}

export function table(header, rows) {
  const line = (tag, cells) =>
    h(
      "tr",
      cells.map((cell) => h(tag, cell)),
    );
  return h(
    ".table",
    h(
      "table",
      line("th", header),
      rows.map((row) => line("td", row)),
    ),
  );
}
