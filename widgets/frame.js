// The part of an array that a grid shows: two of its axes at one slice of the others, or its memory folded into rows.

/** The rows and columns that an array has in all. `axes` is [down, across], or null for memory order. */
export function extentOf(array, axes) {
  if (axes) return axes.map((d) => array.dims[d]);
  const size = array.dims.reduce((a, b) => a * b, 1);
  return [Math.ceil(size / array.fold), Math.min(size, array.fold)];
}

export const offsetOf = (array, index) => index.reduce((sum, x, d) => sum + (x - array.lows[d]) * array.strides[d], 0);

export const isInside = (array, index) =>
  index.every((x, d) => x >= array.lows[d] && x < array.lows[d] + array.dims[d]);

/** An index's [row, column] in the whole array. */
export function placeOf(array, axes, index) {
  if (axes) return axes.map((d) => index[d] - array.lows[d]);
  const offset = offsetOf(array, index);
  return [Math.floor(offset / array.fold), offset % array.fold];
}

/** A window of `rows` by `columns` cells, numbered row by row, whose first cell is at `top`, `left`. */
export class Frame {
  constructor(array, axes, slice, top, left, rows, columns) {
    Object.assign(this, { array, axes, slice, top, left, rows, columns, size: rows * columns });
    this.sliced = axes ? array.dims.map((_, d) => d).filter((d) => !axes.includes(d)) : [];
    this.key = String([axes, this.sliced.map((d) => slice[d]), top, left, rows, columns]);
  }

  /** The cell that shows an index, or -1. */
  cellOf(index) {
    if (!isInside(this.array, index)) return -1;
    for (const d of this.sliced) if (index[d] !== this.slice[d]) return -1;
    const place = placeOf(this.array, this.axes, index);
    const row = place[0] - this.top;
    const column = place[1] - this.left;
    return row >= 0 && row < this.rows && column >= 0 && column < this.columns ? row * this.columns + column : -1;
  }

  /** The index that a cell shows, or null past the end of the array. */
  indexOf(cell) {
    const { dims, lows, strides, fold } = this.array;
    const [row, column] = [this.top + Math.floor(cell / this.columns), this.left + (cell % this.columns)];
    if (this.axes)
      return this.slice.map((x, d) => (this.sliced.includes(d) ? x : lows[d] + (d === this.axes[0] ? row : column)));
    const offset = row * fold + column;
    if (offset >= dims.reduce((a, b) => a * b, 1)) return null;
    return dims.map((size, d) => lows[d] + (Math.floor(offset / strides[d]) % size));
  }

  /** The rectangle of cells that indices between `lo` and `hi` can fall in, or null. */
  part({ lo, hi }) {
    for (const d of this.sliced) if (lo[d] > this.slice[d] || hi[d] < this.slice[d]) return null;
    const [first, last] = [placeOf(this.array, this.axes, lo), placeOf(this.array, this.axes, hi)];
    const wraps = !this.axes && first[0] !== last[0];
    const [top, bottom] = [Math.max(0, first[0] - this.top), Math.min(this.rows - 1, last[0] - this.top)];
    const left = wraps ? 0 : Math.max(0, first[1] - this.left);
    const right = wraps ? this.columns - 1 : Math.min(this.columns - 1, last[1] - this.left);
    return top <= bottom && left <= right ? { top, bottom, left, right } : null;
  }
}
