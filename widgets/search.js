// From elements back to the points that reach them: halve the box of variables, and drop each half whose
// enclosure misses the target. No inverse is needed, and the work grows with what is found, not with the array.

const SMALL_BOX = 16;
/** How many evaluations a search may take while the pointer moves, and once it rests. */
export const HOVER_BUDGET = 12_000;
export const FULL_BUDGET = 400_000;

/**
 * Call `visit(point, index)` for points of a box that pass the guards, until it returns false. Both are reused.
 *
 * A source is {relation, box, resolve}, where `resolve(point)`, if given, fills in the run-time variables.
 * `wanted({lo, hi})` says whether results in those intervals are of interest. Returns whether the search finished.
 */
function search({ relation, box, resolve }, { wanted, visit, budget }) {
  const [lo, hi, point] = [[...box.lo], [...box.hi], [...box.lo]];
  const part = { lo, hi };
  const own = lo.length - (resolve ? relation.runtime : 0);

  function enumerate() {
    for (let n = 0; n < own; n++) point[n] = lo[n];
    for (;;) {
      budget--;
      const index = (!resolve || resolve(point)) && relation.evaluate(point);
      if (index && visit(point, index) === false) return false;
      let n = own - 1;
      for (; n >= 0 && point[n] === hi[n]; n--) point[n] = lo[n];
      if (n < 0) return true;
      point[n]++;
    }
  }

  function descend() {
    if ((budget -= 3) < 0) return false;
    const reach = relation.enclose(part);
    if (!reach || !wanted(reach)) return true;
    let points = 1;
    let widest = 0;
    let most = -1;
    for (let n = 0; n < own; n++) {
      points *= hi[n] - lo[n] + 1;
      const spread = (hi[n] - lo[n]) * relation.weights[n];
      if (hi[n] === lo[n] || spread <= most) continue;
      widest = n;
      most = spread;
    }
    if (points <= SMALL_BOX) return enumerate();
    const first = lo[widest];
    const last = hi[widest];
    hi[widest] = first + Math.floor((last - first) / 2);
    if (!descend()) return false;
    lo[widest] = hi[widest] + 1;
    hi[widest] = last;
    const finished = descend();
    lo[widest] = first;
    return finished;
  }

  return lo.some((x, n) => x > hi[n]) || descend();
}

/** Return up to `limit` points that reach one index, and whether those are all. With no index, any will do. */
export function preimage(source, index, limit, budget = HOVER_BUDGET) {
  const points = [];
  function holds(lo, hi) {
    for (let d = 0; d < index.length; d++) if (lo[d] > index[d] || hi[d] < index[d]) return false;
    return true;
  }
  const visit = (point, found) => !holds(found, found) || points.push([...point]) <= limit;
  const complete = search(source, { wanted: ({ lo, hi }) => holds(lo, hi), visit, budget });
  return { points: points.slice(0, limit), complete };
}

/** Return up to `limit` different indices that a source reaches, and whether those are all. */
export function image(source, limit) {
  const found = new Map();
  const visit = (_, index) => found.set(String(index), [...index]).size <= limit;
  const complete = search(withoutRepeats(source), { wanted: () => true, visit, budget: HOVER_BUDGET });
  return { indices: [...found.values()].slice(0, limit), complete };
}

/** Fix the variables that no formula reads. `repeats` counts the points that each remaining one then stands for. */
function withoutRepeats({ relation, box: { lo, hi }, resolve }) {
  const narrow = hi.map((x, n) => (relation.weights[n] || resolve ? x : Math.min(x, lo[n])));
  const repeats = hi.reduce((total, x, n) => total * (x - narrow[n] + 1), 1);
  return { relation, box: { lo, hi: narrow }, resolve, repeats };
}

/**
 * Find, for each cell that a frame shows, the first point that reaches it, and how many do, up to `enough`.
 *
 * `owners[cell]` is {source, point}.
 */
export function cover(frame, sources, enough = 1, total = FULL_BUDGET) {
  const owners = new Array(frame.size).fill(null);
  const counts = new Uint8Array(frame.size);
  const isOpen = (cell) => counts[cell] < enough;
  const budget =
    total === FULL_BUDGET
      ? Math.max(FULL_BUDGET / sources.length, 8 * frame.size)
      : total / sources.length + 2 * frame.size;
  let complete = true;
  for (const source of sources) {
    const distinct = withoutRepeats(source);
    const visit = (point, index) => {
      const cell = frame.cellOf(index);
      if (cell < 0) return;
      owners[cell] ??= { source, point: point.slice() };
      counts[cell] = Math.min(enough, counts[cell] + distinct.repeats);
    };
    complete = search(distinct, { wanted: (reach) => frame.some(reach, isOpen), visit, budget }) && complete;
  }
  return { owners, counts, complete };
}

/** Whether a source is seen to reach some cell of a frame. */
export function isInSight(frame, source) {
  let isSeen = false;
  const visit = (_, index) => !(isSeen = frame.cellOf(index) >= 0);
  search(source, { wanted: (reach) => frame.some(reach, () => true), visit, budget: HOVER_BUDGET });
  return isSeen;
}

/** Whether a source is seen to reach an element that a frame does not show. */
export function isOutOfSight(frame, source) {
  let isSeen = false;
  const visit = (_, index) => !(isSeen = frame.cellOf(index) < 0);
  const wanted = ({ lo, hi }) => !frame.axes || frame.cellOf(lo) < 0 || frame.cellOf(hi) < 0;
  search(withoutRepeats(source), { wanted, visit, budget: HOVER_BUDGET });
  return isSeen;
}

/** The cells of a frame that some sources reach. */
export function reached(frame, sources) {
  const cells = new Set();
  const isNew = (cell) => !cells.has(cell);
  const visit = (_, index) => cells.add(frame.cellOf(index));
  for (const source of sources) {
    search(withoutRepeats(source), {
      wanted: (reach) => frame.some(reach, isNew),
      visit,
      budget: FULL_BUDGET / sources.length,
    });
  }
  cells.delete(-1);
  return [...cells];
}
