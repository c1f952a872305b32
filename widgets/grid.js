// One array on a canvas, with rulers, panning, zooming, slicing and an overview. It asks only for the cells in sight.

import { button, clamp, h, menu, put, slider } from "./dom.js";
import { Frame, extentOf, isInside, placeOf } from "./frame.js";
import { drawCells, drawMarks, drawRulers, prepare, themeOf } from "./paint.js";

const ZOOMS = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 34, 44, 56];
const [THIN, RULER, MARGIN] = [16, 14, 4];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

/**
 * Options: `paint(frame)` returns each cell's look; `hover(index | null)`, `pick(index)` and, for dragging out a
 * tile, `span(from, to)` report the pointer and the keys; `height` limits the canvas; `fitted` stretches the whole
 * array over it and hides the tools.
 */
export class Grid {
  constructor(array, options) {
    Object.assign(this, { array, options, axes: array.axes, slice: [...array.lows], top: 0, left: 0 });
    Object.assign(this, { marked: [], ringed: [], width: 0, zoom: null, frame: null, cursor: null });
    this.base = h("canvas");
    this.overlay = h("canvas.overlay", {
      tabindex: 0,
      role: "img",
      "aria-label": `${array.name}: arrow keys move, Enter selects`,
    });
    this.tools = h(".tools");
    this.element = h(".grid", { "data-array": array.name }, h(".canvases", this.base, this.overlay), this.tools);
    this.element.grid = this;
    this.listen();
    this.buildTools();
  }

  /** Measure the room again, and draw. */
  resize() {
    this.width = this.element.clientWidth;
    this.theme = themeOf(this.element);
    const waiting = this.waiting;
    if (this.width && waiting) this.reveal(waiting);
    this.draw();
  }

  layOut() {
    const [rows, columns] = (this.extent = extentOf(this.array, this.axes));
    const x = 8 + 5.5 * Math.max(this.labels.row(0).length, this.labels.row(rows - 1).length);
    const [room, tall] = [Math.max(40, this.width - Math.ceil(x) - MARGIN), this.options.height ?? 240];
    const [down, across] =
      this.axes === this.array.axes ? this.array.span : [Math.min(rows, 32), Math.min(columns, 32)];
    const [stretch, least, most] = this.array.wide ? [2, 14, 20] : [1, 2, 34];
    const zoom = this.zoom ?? clamp(Math.floor(Math.min(room / stretch / across, tall / down)), least, most);
    const stretched = (count, length, size) =>
      count <= THIN ? Math.max(size, Math.min(22, Math.floor(length / count))) : size;
    this.size = this.options.fitted
      ? { w: Math.min(22, Math.floor(room / columns) || room / columns), h: clamp(Math.floor(tall / rows), 3, 18) }
      : { w: stretched(columns, room, zoom < 10 ? zoom : zoom * stretch), h: stretched(rows, tall, zoom), zoom };
    const shown = this.options.fitted
      ? [rows, columns]
      : [clamp(Math.floor(tall / this.size.h), 1, rows), clamp(Math.floor(room / this.size.w), 1, columns)];
    [this.top, this.left] = [clamp(this.top, 0, rows - shown[0]), clamp(this.left, 0, columns - shown[1])];
    this.frame = new Frame(this.array, this.axes, [...this.slice], this.top, this.left, ...shown);
    this.area = {
      x: Math.ceil(x),
      y: RULER,
      width: Math.ceil(x + shown[1] * this.size.w + MARGIN),
      height: RULER + shown[0] * this.size.h + MARGIN,
    };
  }

  get labels() {
    const { dims, lows, strides, fold, rowName, stacked } = this.array;
    if (rowName) return { row: (n) => rowName + n, column: String };
    const leading = (n) => dims.slice(0, -1).map((size, d) => lows[d] + (Math.floor((n * fold) / strides[d]) % size));
    if (!this.axes && stacked) return { row: (n) => String(leading(n)), column: (n) => String(n + lows.at(-1)) };
    if (!this.axes) return { row: (n) => String(n * fold + (lows.length === 1 ? lows[0] : 0)), column: (n) => `+${n}` };
    return { row: (n) => String(n + lows[this.axes[0]]), column: (n) => String(n + lows[this.axes[1]]) };
  }

  draw() {
    if (!this.width || this.array.dims.includes(0)) return;
    this.layOut();
    const context = prepare(this.base, this.area);
    const look = this.options.paint(this.frame);
    drawCells(context, this.frame, this.size, look, this.theme);
    if (this.array.dims.length) drawRulers(context, this.frame, this.size, this.labels, this.theme);
    this.showWindow(look.partial);
    this.drawOverlay();
    this.options.drawn?.();
  }

  /** `find(frame)` returns the cells to highlight; `ringed` are indices. */
  mark(find, ringed = []) {
    Object.assign(this, { find, ringed });
    if (this.frame) this.drawOverlay();
  }

  drawOverlay() {
    this.marked = this.find?.(this.frame) ?? [];
    const rings = this.ringed.map((index) => this.frame.cellOf(index)).filter((cell) => cell >= 0);
    const veil = this.options.fitted || Math.min(this.size.w, this.size.h) > 10 ? 0 : 0.25;
    drawMarks(
      prepare(this.overlay, this.area),
      this.frame,
      this.size,
      { marked: this.marked, ringed: rings, veil },
      this.theme,
    );
  }

  /** Move as little as needed to show the indices from `lo` to `hi`, or `lo` at least. Returns whether it moved. */
  reveal({ lo, hi = lo }) {
    this.waiting = this.width ? null : { lo, hi };
    if (!this.width || this.array.dims.includes(0)) return false;
    const within = (index) =>
      index.map((x, d) => clamp(x, this.array.lows[d], this.array.lows[d] + this.array.dims[d] - 1));
    [lo, hi] = [within(lo), within(hi)];
    this.layOut();
    const before = this.frame;
    const [first, last] = [placeOf(this.array, this.axes, lo), placeOf(this.array, this.axes, hi)];
    const start = (now, shown, a, b) => {
      if (b - a >= shown) return now >= a && now + shown <= b + 1 ? now : a;
      return a >= now && b < now + shown ? now : a - Math.floor((shown - (b - a + 1)) / 2);
    };
    this.top = start(this.top, before.rows, first[0], last[0]);
    this.left = start(this.left, before.columns, ...[first[1], last[1]].sort((a, b) => a - b));
    this.slice = this.slice.map((x, d) => clamp(x, lo[d], hi[d]));
    this.layOut();
    return this.frame.key !== before.key;
  }

  /** The middle of an index's cell in the page's coordinates, or null if it is out of sight. */
  centerOf(index) {
    const cell = this.frame?.cellOf(index) ?? -1;
    if (cell < 0) return null;
    const { left, top } = this.base.getBoundingClientRect();
    const [row, column] = [Math.floor(cell / this.frame.columns), cell % this.frame.columns];
    return [left + this.area.x + (column + 0.5) * this.size.w, top + this.area.y + (row + 0.5) * this.size.h];
  }

  indexUnder({ offsetX, offsetY }) {
    if (!this.frame) return null;
    const [row, column] = [
      Math.floor((offsetY - this.area.y) / this.size.h),
      Math.floor((offsetX - this.area.x) / this.size.w),
    ];
    const isShown = row >= 0 && row < this.frame.rows && column >= 0 && column < this.frame.columns;
    return isShown ? this.frame.indexOf(row * this.frame.columns + column) : null;
  }

  point(index) {
    if (String(index) === String(this.cursor)) return;
    this.cursor = index;
    this.options.hover?.(index);
  }

  zoomBy(steps) {
    const { rows, columns } = this.frame;
    const larger = ZOOMS.findIndex((zoom) => zoom >= this.size.zoom);
    this.zoom = ZOOMS[clamp(larger + steps, 0, ZOOMS.length - 1)];
    const anchor = [this.cursor, ...this.ringed].find((index) => index && this.frame.cellOf(index) >= 0);
    const [row, column] = anchor ? placeOf(this.array, this.axes, anchor) : [this.top, this.left];
    this.layOut();
    this.top = row - Math.round(((row - this.top) * this.frame.rows) / rows);
    this.left = column - Math.round(((column - this.left) * this.frame.columns) / columns);
    this.draw();
  }

  listen() {
    let drag = null;
    const on = (name, handle) => this.overlay.addEventListener(name, handle, { passive: false });
    on("pointerdown", (event) => {
      drag = { x: event.clientX, y: event.clientY, top: this.top, left: this.left, from: this.indexUnder(event) };
      drag.spans = this.options.span && drag.from && !event.shiftKey;
      this.overlay.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => {
      const [index, dx, dy] = [this.indexUnder(event), event.clientX - drag?.x, event.clientY - drag?.y];
      if (!drag || !(drag.moved ||= Math.hypot(dx, dy) > 4)) return this.point(index);
      if (drag.spans) return index && this.options.span(drag.from, index);
      [this.top, this.left] = [drag.top - Math.round(dy / this.size.h), drag.left - Math.round(dx / this.size.w)];
      this.draw();
    });
    on("pointerup", () => {
      if (drag?.from && !drag.moved) this.options.pick?.(drag.from);
      drag = null;
    });
    on("pointercancel", () => (drag = null));
    on("pointerleave", () => this.point(null));
    on("blur", () => this.point(null));
    on("wheel", (event) => {
      if (this.options.fitted || !(event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      this.zoomBy(-Math.sign(event.deltaY));
    });
    on("keydown", (event) => {
      if (!this.frame || !this.press(event.key)) return;
      event.preventDefault();
      event.stopPropagation();
    });
  }

  press(key) {
    if (key in MOVES) {
      const from = this.cursor ?? this.frame.indexOf(0);
      const [row, column] = placeOf(this.array, this.axes, from).map((x, k) => x + (this.cursor ? MOVES[key][k] : 0));
      const to = new Frame(this.array, this.axes, this.slice, row, column, 1, 1).indexOf(0);
      if (to && row >= 0 && column >= 0 && column < this.extent[1] && isInside(this.array, to)) {
        if (this.reveal({ lo: to })) this.draw();
        this.point(to);
      }
    } else if (key === "Enter" && this.cursor) this.options.pick?.(this.cursor);
    else if (["+", "=", "-"].includes(key) && !this.options.fitted) this.zoomBy(key === "-" ? -1 : 1);
    else return false;
    return true;
  }

  buildTools() {
    if (this.options.fitted || !this.array.dims.length) return;
    const { dims, lows, axisNames } = this.array;
    const varying = dims.map((_, d) => d).filter((d) => dims[d] > 1 || this.array.axes?.includes(d));
    const pairs = varying.flatMap((a) => varying.filter((b) => b !== a).map((b) => [a, b]));
    const entries = [
      ...pairs.map(([a, b]) => [`${a},${b}`, `${axisNames[a]} × ${axisNames[b].replace("axis ", "")}`]),
      ["null", this.array.stacked ? "all slices" : "memory"],
    ];
    const arrange = (key) => {
      const anchor = this.frame.indexOf(0);
      Object.assign(this, { axes: pairs.find((pair) => String(pair) === key) ?? null, zoom: null });
      if (String(this.axes) === String(this.array.axes)) this.axes = this.array.axes;
      this.buildTools();
      this.reveal({ lo: anchor });
      this.draw();
    };
    this.slicers = varying
      .filter((d) => this.axes && !this.axes.includes(d))
      .map((d) => [
        d,
        slider(axisNames[d], lows[d], lows[d] + dims[d] - 1, (value) => {
          this.slice[d] = value;
          this.draw();
        }),
      ]);
    this.window = h(".window");
    this.overview = h(
      ".overview",
      {
        title: "The whole array. Drag to move.",
        onpointerdown: (e) => this.jump(e),
        onpointermove: (e) => this.jump(e),
      },
      this.window,
    );
    this.notice = h("span.note");
    const zooms = [button("−", "Zoom out", () => this.zoomBy(-1)), button("+", "Zoom in", () => this.zoomBy(1))];
    const order = pairs.length > 0 && menu("Rows × columns", entries, String(this.axes), arrange);
    put(
      this.tools,
      h(".row", this.overview, zooms, order, this.notice),
      this.slicers.map(([, control]) => control),
    );
  }

  jump(event) {
    if (!event.buttons) return;
    this.overview.setPointerCapture(event.pointerId);
    const { left, top, width, height } = this.overview.getBoundingClientRect();
    this.top = Math.round(((event.clientY - top) / height) * this.extent[0] - this.frame.rows / 2);
    this.left = Math.round(((event.clientX - left) / width) * this.extent[1] - this.frame.columns / 2);
    this.draw();
  }

  showWindow(isPartial) {
    if (!this.overview) return;
    const [rows, columns] = this.extent;
    const [width, height] = [clamp((24 * columns) / rows, 14, 56), 24];
    const [across, down] = [
      Math.max(3, (width * this.frame.columns) / columns),
      Math.max(3, (height * this.frame.rows) / rows),
    ];
    const along = (first, spare, room) => `${spare ? (first / spare) * room : 0}px`;
    this.overview.hidden = this.frame.size === rows * columns;
    this.overview.style.width = `${width}px`;
    Object.assign(this.window.style, {
      width: `${across}px`,
      height: `${down}px`,
      left: along(this.left, columns - this.frame.columns, width - across),
      top: along(this.top, rows - this.frame.rows, height - down),
    });
    this.notice.textContent = isPartial ? "partly drawn: zoom in" : "";
    for (const [d, control] of this.slicers) control.set(this.slice[d]);
  }
}

/** Redraw grids when an element's width or the page's theme changes. */
export function keepDrawn(element, host, grids) {
  let width = 0;
  const redraw = () => {
    if (!element.clientWidth) return;
    for (const grid of grids()) grid.resize();
  };
  const observer = new ResizeObserver(() => {
    if (width !== (width = element.clientWidth)) redraw();
  });
  observer.observe(element);
  // JupyterLab hides its page while it changes theme, so the new colours are read a frame later.
  host.onTheme(element, () => requestAnimationFrame(redraw));
}
