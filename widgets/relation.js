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
    if (b === B && b > 0) return [floordiv(a, b), floordiv(A, b)];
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

/**
 * Points of `variables`, the guards that they must pass, and the index that each then reaches.
 *
 * Values sit in numbered slots: the variables first, then one for each node.
 */
export class Relation {
  constructor(data) {
    Object.assign(this, data);
    this.names = this.variables.map((variable) => variable.name);
    const slots = () => new Float64Array(this.variables.length + this.nodes.length);
    [this.values, this.lo, this.hi] = [slots(), slots(), slots()];
    this.weights = this.variables.map((_, n) => this.influence(n));
  }

  /** The same points and guards, reaching some of their own variables. */
  onto(variables) {
    const { nodes, guards, unless, late } = this;
    return new Relation({ variables: this.variables, nodes, guards, unless, late, results: variables });
  }

  /** The whole range of each variable, or one value for those that `fixed` names. */
  box(fixed = {}) {
    const end = (side) => this.variables.map((v) => Math.max(v.lo, Math.min(v.hi, fixed[v.name] ?? v[side])));
    return { lo: end("lo"), hi: end("hi") };
  }

  /** Evaluate at a point, and return whether it passes the guards. `index` then gives the results. */
  holds(point) {
    const { values } = this;
    let slot = 0;
    for (; slot < point.length; slot++) values[slot] = point[slot];
    for (const node of this.nodes) {
      let value = node[1];
      if (node[0] !== "sum") value = AT_POINT[node[0]](values[node[1]], values[node[2]]);
      else for (let k = 2; k < node.length; k += 2) value += node[k] * values[node[k + 1]];
      values[slot++] = value;
    }
    return this.passes(this.guards) && !(this.unless.length && this.unless.some((guards) => this.passes(guards)));
  }

  passes(guards) {
    for (const guard of guards) if (this.values[guard[0]] < guard[1] || this.values[guard[0]] > guard[2]) return false;
    return true;
  }

  index() {
    return this.results.map((slot) => this.values[slot]);
  }

  /** The results at a point, or null where a guard fails. */
  at(point) {
    return this.holds(point) ? this.index() : null;
  }

  /** Enclose the results over a box, or return null if no point of it can pass the guards. */
  enclose(box) {
    const { lo, hi } = this;
    lo.set(box.lo);
    hi.set(box.hi);
    let slot = box.lo.length;
    for (const node of this.nodes) {
      if (node[0] === "sum") {
        lo[slot] = hi[slot] = node[1];
        for (let k = 2; k < node.length; k += 2) {
          lo[slot] += node[k] * (node[k] > 0 ? lo : hi)[node[k + 1]];
          hi[slot] += node[k] * (node[k] > 0 ? hi : lo)[node[k + 1]];
        }
      } else [lo[slot], hi[slot]] = OVER_BOX[node[0]](lo[node[1]], hi[node[1]], lo[node[2]], hi[node[2]]);
      slot++;
    }
    if (this.guards.some(([n, least, most]) => hi[n] < least || lo[n] > most)) return null;
    if (this.unless.some((guards) => guards.every(([n, least, most]) => lo[n] >= least && hi[n] <= most))) return null;
    return { lo: this.results.map((n) => lo[n]), hi: this.results.map((n) => hi[n]) };
  }

  /** Roughly how far results and guards move when a variable grows by one. It only orders the search. */
  influence(variable) {
    const slopes = this.variables.map((_, n) => Number(n === variable));
    for (const [kind, a, b, ...rest] of this.nodes) {
      const divisor = this.nodes[b - this.variables.length];
      if (kind === "sum") {
        const terms = b === undefined ? [] : [b, ...rest];
        slopes.push(terms.reduce((total, x, k) => (k % 2 ? total + Math.abs(terms[k - 1]) * slopes[x] : total), 0));
      } else if (kind === "floordiv" && divisor?.length === 2) slopes.push(slopes[a] / (Math.abs(divisor[1]) || 1));
      else slopes.push(slopes[a] + slopes[b]);
    }
    const read = [...this.results, ...[this.guards, ...this.unless].flat().map((guard) => guard[0])];
    return Math.max(0, ...read.map((slot) => slopes[slot]));
  }
}
