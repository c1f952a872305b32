// A small virtual DOM, for drawings that change with every move of the pointer. `patch` touches only what differs,
// which costs the browser far less than new elements do.

import { SVG, flattened, parsed } from "./dom.js";

const nodeMaker =
  (namespace) =>
  (selector, ...rest) => {
    const { tag, attributes, children } = parsed(selector, rest);
    return { namespace, tag, attributes, children: flattened(children) };
  };

/** These take what `h` and `svg` of dom.js take. */
export const h = nodeMaker("http://www.w3.org/1999/xhtml");
export const svg = nodeMaker(SVG);

export const tick = (x, y, text, anchor = "start") => svg("text.tick", { x, y, "text-anchor": anchor }, text);

/** A piece of a path. Many shapes in one path cost the browser less than an element for each. */
export function rectangle(x, y, width, height) {
  const short = (number) => Math.round(10 * number) / 10;
  return `M${short(x)} ${short(y)}h${short(width)}v${short(height)}h${-short(width)}z`;
}

/** As `put` of dom.js, for virtual nodes and strings. */
export function patch(element, ...nodes) {
  match(element, flattened(nodes));
  return element;
}

function match(parent, nodes) {
  let node = parent.firstChild;
  for (const virtual of nodes) {
    const isText = typeof virtual === "string";
    if (!node || node.virtual?.tag !== virtual.tag) {
      const made = isText ? new Text() : document.createElementNS(virtual.namespace, virtual.tag);
      if (node) node.replaceWith(made);
      else parent.append(made);
      node = made;
    }
    if (isText && node.data !== virtual) node.data = virtual;
    if (!isText) update(node, virtual);
    node = node.nextSibling;
  }
  while (node?.nextSibling) node.nextSibling.remove();
  node?.remove();
}

function set(element, name, value) {
  if (name.startsWith("on")) element[name] = value;
  else if (value === null) element.removeAttribute(name);
  else element.setAttribute(name, value);
}

function update(element, virtual) {
  const [before, after] = [element.virtual?.attributes ?? {}, virtual.attributes];
  for (const name in before) if (!(name in after)) set(element, name, null);
  for (const name in after) if (before[name] !== after[name]) set(element, name, after[name]);
  element.virtual = virtual;
  match(element, virtual.children);
}
