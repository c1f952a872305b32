// The formulas that Python exports, evaluated at a point or enclosed over a box of points.
// Python sends none whose values reach 2^52, so doubles hold every one exactly.

const floordiv = (a, b) => (b === 0 ? 0 : Math.floor(a / b) + 0);
const mod = (a, b) => (b === 0 ? 0 : a - Math.floor(a / b) * b);
const xor = (a, b) => ((a | 0) === a && (b | 0) === b ? a ^ b : Number(BigInt(a) ^ BigInt(b)));
const AT_POINT = {
  floordiv,
  mod,
  xor,
  min: Math.min,
  max: Math.max,
  mul: (a, b) => a * b + 0,
  equal: (a, b) => Number(a === b),
};

function corners(operation, a, A, b, B) {
  const ends = [operation(a, b), operation(a, B), operation(A, b), operation(A, B)];
  return [Math.min(...ends), Math.max(...ends)];
}

/** Each takes the ends of both arguments, and returns an interval that holds every result. */
const OVER_BOX = {
  equal: (a, A, b, B) => [Number(a === B && b === A), Number(a <= B && b <= A)],
  mul: (...ends) => corners(AT_POINT.mul, ...ends),
  min: (a, A, b, B) => [Math.min(a, b), Math.min(A, B)],
  max: (a, A, b, B) => [Math.max(a, b), Math.max(A, B)],
  floordiv(a, A, b, B) {
    const most = Math.max(-a, A);
    return b > 0 || B < 0 ? corners(floordiv, a, A, b, B) : [-most, most];
  },
  mod(a, A, b, B) {
    if (b === B && floordiv(a, b) === floordiv(A, b)) return [mod(a, b), mod(A, b)];
    return [Math.min(0, b + 1), Math.max(0, B - 1)];
  },
  xor(a, A, b, B) {
    let span = 1;
    while (floordiv(a, span) !== floordiv(A, span) || floordiv(b, span) !== floordiv(B, span)) {
      if ((span *= 2) > 2 ** 53) return [-span, span];
    }
    const start = floordiv(xor(a, b), span) * span;
    return [start, start + span - 1];
  },
};

/** Nearly every operation is a sum or a division by a positive number, so those bypass the tables. */
const [SUM, QUOTIENT, REMAINDER, OTHER] = [0, 1, 2, 3];

/** Python's nodes as operations of one shape, which keeps the loops over them fast. Numbers go into `constants`. */
function operationsOf(nodes, constants) {
  return nodes.flatMap(([name, a, ...rest], n) => {
    const slot = constants.length - nodes.length + n;
    if (name === "sum" && !rest.length) {
      constants[slot] = a;
      return [];
    }
    const [isSum, divisor] = [name === "sum", constants[rest[0]]];
    const kind = isSum ? SUM : ((divisor > 0 ? { floordiv: QUOTIENT, mod: REMAINDER }[name] : null) ?? OTHER);
    const slots = Int32Array.from(isSum ? rest.filter((_, k) => k % 2) : [a, ...rest]);
    const numbers = Float64Array.from(isSum ? [...rest.filter((_, k) => !(k % 2)), a] : [divisor]);
    return { kind, slot, slots, numbers, atPoint: AT_POINT[name], overBox: OVER_BOX[name] };
  });
}

/**
 * Points of `variables`, the guards that they must pass, and the index that each then reaches.
 *
 * Values sit in numbered slots: the variables first, then one for each node. The last `runtime` variables are known
 * only at run time.
 */
export class Relation {
  constructor({ variables, nodes, results, guards, unless, runtime, formulas = [], conditions = [] }) {
    Object.assign(this, { variables, nodes, results, guards, unless, runtime, formulas, conditions });
    this.names = variables.map((variable) => variable.name);
    this.runtimeVariables = variables.slice(variables.length - runtime);
    this.values = new Float64Array(variables.length + nodes.length);
    const read = [...results, ...[guards, ...unless].flat().map(([slot]) => slot)];
    const needed = new Set(read);
    this.operations = operationsOf(nodes, this.values)
      .reverse()
      .filter(({ slot, slots }) => needed.has(slot) && slots.every((one) => needed.add(one)))
      .reverse();
    [this.lo, this.hi] = [this.values.slice(), this.values.slice()];
    this.found = results.map(() => 0);
    this.reach = { lo: [...this.found], hi: [...this.found] };
    this.weights = variables.map((_, n) => this.influence(n, read));
    this.resultWeights = variables.map((_, n) => this.influence(n, results));
  }

  /** The same points and guards, reaching some of their own variables. */
  onto(variables) {
    return new Relation({ ...this, results: variables });
  }

  /** The whole range of each variable, but for those to which `fixed` gives a value, or a range as {lo, hi}. */
  box(fixed = {}) {
    const end = (side) =>
      this.variables.map((v) => Math.max(v.lo, Math.min(v.hi, fixed[v.name]?.[side] ?? fixed[v.name] ?? v[side])));
    return { lo: end("lo"), hi: end("hi") };
  }

  /** The results at a point, or null where a guard fails. The next call overwrites them. */
  evaluate(point) {
    const { values, operations, results, found } = this;
    for (let n = 0; n < point.length; n++) values[n] = point[n];
    for (let n = 0; n < operations.length; n++) {
      const { kind, slot, slots, numbers, atPoint } = operations[n];
      const a = values[slots[0]];
      if (kind === SUM) {
        let total = numbers[slots.length];
        for (let k = 0; k < slots.length; k++) total += numbers[k] * values[slots[k]];
        values[slot] = total;
      } else if (kind === QUOTIENT) values[slot] = Math.floor(a / numbers[0]);
      else if (kind === REMAINDER) values[slot] = a - Math.floor(a / numbers[0]) * numbers[0];
      else values[slot] = atPoint(a, values[slots[1]]);
    }
    if (!this.passes(this.guards)) return null;
    for (const guards of this.unless) if (this.passes(guards)) return null;
    for (let d = 0; d < results.length; d++) found[d] = values[results[d]];
    return found;
  }

  /** Whether some guards hold at the point that was evaluated last. */
  passes(guards) {
    for (const guard of guards) if (this.values[guard[0]] < guard[1] || this.values[guard[0]] > guard[2]) return false;
    return true;
  }

  /** As `evaluate`, but the results can be kept. */
  at(point) {
    return this.evaluate(point)?.slice() ?? null;
  }

  /** The results at a point, whether or not it passes the guards. */
  ignoringGuards(point) {
    this.evaluate(point);
    return this.results.map((slot) => this.values[slot]);
  }

  /** Enclose the results over a box, or return null if no point of it can pass the guards. The next call overwrites. */
  enclose(box) {
    const { lo, hi, operations, results, reach } = this;
    for (let n = 0; n < box.lo.length; n++) {
      lo[n] = box.lo[n];
      hi[n] = box.hi[n];
    }
    for (let n = 0; n < operations.length; n++) {
      const { kind, slot, slots, numbers, overBox } = operations[n];
      const a = slots[0];
      if (kind === SUM) {
        lo[slot] = hi[slot] = numbers[slots.length];
        for (let k = 0; k < slots.length; k++) {
          lo[slot] += numbers[k] * (numbers[k] > 0 ? lo : hi)[slots[k]];
          hi[slot] += numbers[k] * (numbers[k] > 0 ? hi : lo)[slots[k]];
        }
      } else if (kind === OTHER) [lo[slot], hi[slot]] = overBox(lo[a], hi[a], lo[slots[1]], hi[slots[1]]);
      else {
        const first = Math.floor(lo[a] / numbers[0]);
        const last = Math.floor(hi[a] / numbers[0]);
        lo[slot] = kind === QUOTIENT ? first : first === last ? lo[a] - first * numbers[0] : 0;
        hi[slot] = kind === QUOTIENT ? last : first === last ? hi[a] - first * numbers[0] : numbers[0] - 1;
      }
    }
    for (const guard of this.guards) if (hi[guard[0]] < guard[1] || lo[guard[0]] > guard[2]) return null;
    for (const guards of this.unless)
      if (guards.every(([n, least, most]) => lo[n] >= least && hi[n] <= most)) return null;
    for (let d = 0; d < results.length; d++) {
      reach.lo[d] = lo[results[d]];
      reach.hi[d] = hi[results[d]];
    }
    return reach;
  }

  /** Roughly how far some slots move when a variable grows by one. It only orders the search. */
  influence(variable, read) {
    const slopes = new Float64Array(this.values.length);
    slopes[variable] = 1;
    for (const { kind, slot, slots, numbers } of this.operations) {
      const scale = (k) => (kind === SUM ? Math.abs(numbers[k]) : kind === QUOTIENT ? 1 / numbers[0] : 1);
      slopes[slot] = slots.reduce((total, one, k) => total + scale(k) * slopes[one], 0);
    }
    return Math.max(0, ...read.map((slot) => slopes[slot]));
  }
}
