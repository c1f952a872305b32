// Saving a view as it stands: its boxes, text, drawings and canvases are copied into one SVG.

import { h, svg } from "./dom.js";
import { withDensity } from "./paint.js";
import { FULL_BUDGET } from "./search.js";

/** Canvases are drawn again with this many pixels to a point, so that they stay sharp. */
const DENSITIES = { png: 2, svg: 4 };
const SKIPPED = ".xv-saves, .xv-tabs, .xv-button, details:not([open]), input[type=range], .xv-index";
const PAINT = [
  "fill",
  "fill-opacity",
  "stroke",
  "stroke-width",
  "stroke-opacity",
  "opacity",
  "font-size",
  "font-family",
  "font-weight",
  "text-anchor",
];

function drawing(original, place) {
  const copy = original.cloneNode(true);
  for (const pair of Object.entries(place)) copy.setAttribute(...pair);
  const copies = copy.querySelectorAll("*");
  original.querySelectorAll("*").forEach((element, n) => {
    const style = getComputedStyle(element);
    for (const name of PAINT) copies[n].setAttribute(name, style.getPropertyValue(name));
    copies[n].removeAttribute("style");
  });
  return copy;
}

/** A text node's words, gathered into one piece for each line that it wraps onto. */
function lines(node) {
  const [found, range] = [[], new Range()];
  for (const { 0: word, index } of node.data.matchAll(/\S+/g)) {
    range.setStart(node, index);
    range.setEnd(node, index + word.length);
    const box = range.getBoundingClientRect();
    const last = found.at(-1);
    if (last?.box.top === box.top)
      Object.assign(last, { text: node.data.slice(last.index, index + word.length), right: box.right });
    else found.push({ box, index, text: word, right: box.right });
  }
  return found;
}

function toSvg(view) {
  const origin = view.getBoundingClientRect();
  const place = (box) => ({ x: box.left - origin.left, y: box.top - origin.top, width: box.width, height: box.height });
  const write = (text, box, right, style) => {
    const font = Object.fromEntries(
      ["font-size", "font-family", "font-weight", "font-style"].map((name) => [name, style.getPropertyValue(name)]),
    );
    const [{ x, y, width, height }, drop] = [place(box), 0.35 * parseFloat(style.fontSize)];
    const position = style.writingMode.startsWith("vertical")
      ? { transform: `translate(${x + width / 2 - drop} ${y}) rotate(90)` }
      : { x, y: y + height / 2 + drop, textLength: right && right - box.left };
    const shown = style.textTransform === "uppercase" ? text.toUpperCase() : text;
    return svg("text", { ...position, fill: style.color, style: "white-space: pre", ...font }, shown);
  };

  function copy(element) {
    const [style, box] = [getComputedStyle(element), element.getBoundingClientRect()];
    if (element.matches(SKIPPED) || style.display === "none") return [];
    if (element instanceof SVGSVGElement) return drawing(element, place(box));
    const { x, y, width, height } = place(box);
    if (element instanceof HTMLCanvasElement)
      return svg("image", { x: Math.round(x), y: Math.round(y), width, height, href: element.toDataURL() });
    const sides = Object.entries({ Top: `h${width}`, Left: `v${height}` }).filter(
      ([side]) => parseFloat(style[`border${side}Width`]) > 0,
    );
    const hasBorder = sides.length === 2;
    const rule = ([side, d]) =>
      svg("path", {
        d: `M${x + 0.5} ${y + 0.5}${d}`,
        stroke: style[`border${side}Color`],
        "stroke-dasharray": style[`border${side}Style`] === "dashed" && "3 3",
      });
    const isPainted = hasBorder || style.backgroundColor !== "rgba(0, 0, 0, 0)";
    const paint = {
      fill: style.backgroundColor,
      stroke: hasBorder ? style.borderTopColor : "none",
      rx: Math.min(box.height / 2, parseFloat(style.borderTopLeftRadius)),
    };
    const child = (node) =>
      node instanceof Text ? lines(node).map((line) => write(line.text, line.box, line.right, style)) : copy(node);
    const content = new DOMRect(box.left + 2 + parseFloat(style.paddingLeft), box.top, box.width, box.height);
    const inside = element.matches("input, select")
      ? write(element.value || element.placeholder, content, null, style)
      : [...element.childNodes].map(child);
    const clip = style.overflowX !== "visible" && { x, y, width, height, viewBox: `${x} ${y} ${width} ${height}` };
    return svg(
      "g",
      { opacity: style.opacity },
      isPainted && svg("rect", { ...place(box), ...paint }),
      !hasBorder && sides.map(rule),
      clip ? svg("svg", clip, inside) : inside,
    );
  }

  const size = { width: Math.ceil(origin.width) + 24, height: Math.ceil(origin.height) + 24 };
  const paper = svg("rect", { ...size, x: -12, y: -12, fill: getComputedStyle(view).getPropertyValue("--xv-paper") });
  return new XMLSerializer().serializeToString(
    svg("svg", { ...size, viewBox: `-12 -12 ${size.width} ${size.height}` }, paper, copy(view)),
  );
}

async function toPng(text) {
  const image = h("img", { src: `data:image/svg+xml,${encodeURIComponent(text)}` });
  await image.decode();
  const canvas = new OffscreenCanvas(DENSITIES.png * image.width, DENSITIES.png * image.height);
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob();
}

export async function save(view, name, type) {
  const grids = [...view.querySelectorAll(".xv-grid")].map((element) => element.grid);
  const drawAll = () => grids.forEach((grid) => grid.draw(FULL_BUDGET));
  withDensity(DENSITIES[type], drawAll);
  const text = toSvg(view);
  drawAll();
  const href = URL.createObjectURL(type === "svg" ? new Blob([text], { type: "image/svg+xml" }) : await toPng(text));
  h("a", { href, download: `${name}.${type}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10_000);
}
