// From elements back to the points that reach them: halve the box of variables, and drop each half whose
// enclosure misses the target. No inverse is needed, and the work grows with what is found, not with the array.

const SMALL_BOX = 16;
const PAINT_BUDGET = 400_000;
const HOVER_BUDGET = 20_000;

/**
 * Call `visit(point, index)` for points of a box that pass the guards, until it returns false.
 *
 * `wanted({lo, hi})` says whether results in those intervals are of interest. `resolve(point)`, if given, fills in
 * the run-time variables. Returns whether the search came to its end.
 */
export function search(relation, box, { wanted, visit, resolve, budget }) {
  const [lo, hi, point] = [[...box.lo], [...box.hi], [...box.lo]];
  const own = lo.length - (resolve ? relation.late : 0);

  function enumerate() {
    for (let n = 0; n < own; n++) point[n] = lo[n];
    for (;;) {
      budget--;
      if ((!resolve || resolve(point)) && relation.holds(point) && visit(point, relation.index()) === false) {
        return false;
      }
      let n = own - 1;
      for (; n >= 0 && point[n] === hi[n]; n--) point[n] = lo[n];
      if (n < 0) return true;
      point[n]++;
    }
  }

  function descend() {
    if ((budget -= 3) < 0) return false;
    const reach = relation.enclose({ lo, hi });
    if (!reach || !wanted(reach)) return true;
    let [points, widest, most] = [1, 0, -1];
    for (let n = 0; n < own; n++) {
      points *= hi[n] - lo[n] + 1;
      const spread = (hi[n] - lo[n]) * relation.weights[n];
      if (hi[n] > lo[n] && spread > most) [widest, most] = [n, spread];
    }
    if (points <= SMALL_BOX) return enumerate();
    const [first, last] = [lo[widest], hi[widest]];
    hi[widest] = first + Math.floor((last - first) / 2);
    if (!descend()) return false;
    [lo[widest], hi[widest]] = [hi[widest] + 1, last];
    const finished = descend();
    lo[widest] = first;
    return finished;
  }

  return lo.some((x, n) => x > hi[n]) || descend();
}

/** Return up to `limit` points that reach one index, and whether those are all. */
export function preimage({ relation, box, resolve }, index, limit) {
  const points = [];
  const wanted = ({ lo, hi }) => index.every((x, d) => lo[d] <= x && x <= hi[d]);
  const visit = (point, found) => !found.every((x, d) => x === index[d]) || points.push([...point]) <= limit;
  const complete = search(relation, box, { wanted, visit, resolve, budget: HOVER_BUDGET });
  return { points: points.slice(0, limit), complete };
}

/** Return up to `limit` different indices that a box reaches, and whether those are all. */
export function image({ relation, box, resolve }, limit) {
  const found = new Map();
  const visit = (_, index) => found.set(String(index), index).size <= limit;
  const options = { wanted: () => true, visit, resolve, budget: HOVER_BUDGET };
  const complete = search(relation, withoutRepeats(relation, box, resolve).box, options);
  return { indices: [...found.values()].slice(0, limit), complete };
}

/** Fix the variables that no formula reads, and count how many points each remaining one then stands for. */
function withoutRepeats(relation, { lo, hi }, resolve) {
  const narrow = hi.map((x, n) => (relation.weights[n] || resolve ? x : Math.min(x, lo[n])));
  return { box: { lo, hi: narrow }, repeats: hi.reduce((total, x, n) => total * (x - narrow[n] + 1), 1) };
}

/**
 * Find, for each cell that a frame shows, the first point that reaches it, and how many do, up to `enough`.
 *
 * A source is {relation, box, resolve}. `owners[cell]` is {source, point}.
 */
export function cover(frame, sources, enough = 1) {
  const owners = new Array(frame.size).fill(null);
  const counts = new Uint8Array(frame.size);
  let complete = true;

  function wanted(reach) {
    const part = frame.part(reach);
    if (!part) return false;
    for (let row = part.bottom; row >= part.top; row--) {
      for (let column = part.right; column >= part.left; column--) {
        if (counts[row * frame.columns + column] < enough) return true;
      }
    }
    return false;
  }

  for (const source of sources) {
    const { box, repeats } = withoutRepeats(source.relation, source.box, source.resolve);
    const visit = (point, index) => {
      const cell = frame.cellOf(index);
      if (cell < 0) return;
      owners[cell] ??= { source, point: point.slice() };
      counts[cell] = Math.min(enough, counts[cell] + repeats);
    };
    const budget = Math.max(PAINT_BUDGET / sources.length, 8 * frame.size);
    complete = search(source.relation, box, { wanted, visit, resolve: source.resolve, budget }) && complete;
  }
  return { owners, counts, complete };
}

/** The cells of a cover that some point reaches. */
export function reached({ counts }) {
  const cells = [];
  for (let cell = 0; cell < counts.length; cell++) if (counts[cell]) cells.push(cell);
  return cells;
}
