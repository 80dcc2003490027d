// From the kernel's traces to lines of x and y: against step, against a metric, or over seeds.

/**
 * @import {Parts, Points, Trace} from "./parts.js"
 * @typedef {{xs: number[], ys: number[], stds?: number[]}} Line
 * @typedef {{line: Line, replaced: Line[], means: Line, thinned: boolean, partial: boolean, restarted: boolean}} JobLines
 */
import { numeric } from "./format.js";
import { entry } from "./parts.js";

/** @type {WeakMap<Trace, {x: string, lines: JobLines | null}>} */
const known = new WeakMap();

/**
 * A job's lines. Null if it has none, and undefined if the kernel has yet to send them.
 * @type {(parts: Parts, job: number, metric: string, x: string) => JobLines | null | undefined}
 */
export function linesOf(parts, job, metric, x) {
  const [all, focus] = [parts.of("curves", job), parts.of("focus", job)];
  const finer = focus?.x === x && !focus.partial && entry(focus.traces, metric);
  const trace = finer || entry(all?.traces, metric);
  const other = x && !finer ? entry(all?.traces, x) : null;
  if (!trace || other === undefined) return all && !all.partial ? null : undefined;
  if (known.get(trace)?.x !== x) {
    /** @type {((points: Points) => number[]) | null} */
    const xsOf = other ? joiner(other) : (points) => ((x && points[2]) || points[0]).map(numeric);
    known.set(trace, { x, lines: xsOf && decode(trace, xsOf, !!x, !finer && !!all?.partial) });
  }
  return known.get(trace)?.lines ?? undefined;
}

/** @type {(trace: Trace, xsOf: (points: Points) => number[], hasX: boolean, partial: boolean) => JobLines} */
function decode(trace, xsOf, hasX, partial) {
  /** @type {(points: Points) => Line} */
  const lineOf = (points) => {
    const xs = xsOf(points);
    const ys = points[1].map(numeric).filter((_, at) => Number.isFinite(xs[at]));
    return { xs: xs.filter(Number.isFinite), ys };
  };
  let line = lineOf(trace.line);
  let means = trace.means ? lineOf(trace.means) : line;
  let replaced = (trace.replaced ?? []).map(lineOf);
  const restarted = trace.replaced?.at(-1)?.[0][0] === trace.line[0][0];
  /** @type {(each: Line) => boolean} */
  const rises = ({ xs }) => xs.every((x, at) => !(x < xs[at - 1]));
  if (restarted && hasX && [line, ...replaced].every(rises)) {
    // The steps began again, but x, an epoch say, shows where a checkpoint was taken up.
    const later = replaced.toReversed().map((old) => {
      const cut = old.xs.filter((x) => x < line.xs[0]).length;
      [line, means] = [line, means].map(({ xs, ys }) => ({
        xs: [...old.xs.slice(0, cut), ...xs],
        ys: [...old.ys.slice(0, cut), ...ys],
      }));
      return { xs: old.xs.slice(cut), ys: old.ys.slice(cut) };
    });
    replaced = later.filter(({ xs }) => xs.length);
  }
  return { line, replaced, means, thinned: !!trace.means, partial, restarted: restarted && !hasX };
}

/**
 * Gives each point the value that another metric had then, as the kernel does once it is free.
 * Null if that metric is thinned and goes up and down, so that its values are not known here.
 * @type {(other: Trace) => ((points: Points) => number[]) | null}
 */
function joiner(other) {
  /** @type {(points: Points) => number[]} */
  const momentsOf = (points) => (points[2] ?? points[0]).map(numeric);
  const runs = [...(other.replaced ?? []), other.line];
  const line = sorted({
    xs: runs.flatMap(momentsOf),
    ys: runs.flatMap((run) => run[1].map(numeric)),
  });
  if (other.means && line.ys.some((value, at) => value < line.ys[at - 1])) return null;
  return (points) =>
    momentsOf(points).map((moment) => {
      const at = lastUpTo(line.xs, moment);
      return other.means && at >= 0 && at < line.xs.length - 1
        ? valueAt(line, moment)
        : line.ys[at];
    });
}

/**
 * The mean and spread of several lines, as far as all go. model/bands.py does the same for plot().
 * @type {(lines: Line[]) => Line}
 */
export function band(lines) {
  let [{ xs }] = lines;
  /** @type {(x: number, at: number) => number[]} */
  let column = (_, at) => lines.map((line) => line.ys[at]);
  if (lines.some((line) => line.xs.length !== xs.length || line.xs.some((x, at) => x !== xs[at]))) {
    const ordered = lines.map(sorted).sort((a, b) => b.xs.length - a.xs.length);
    xs = ordered[0].xs.filter((x) =>
      ordered.every((line) => line.xs[0] <= x && x <= line.xs[line.xs.length - 1]),
    );
    column = (x) => ordered.map((line) => valueAt(line, x));
  }
  const columns = xs.map(column);
  const ys = columns.map((values) => values.reduce((sum, each) => sum + each) / lines.length);
  const squares = columns.map((values, at) =>
    values.reduce((sum, each) => sum + (each - ys[at]) ** 2, 0),
  );
  return { xs, ys, stds: squares.map((sum) => Math.sqrt(sum / (lines.length - 1))) };
}

/** @type {(line: Line) => Line} */
function sorted({ xs, ys }) {
  const pairs = [...new Map(xs.map((x, at) => [x, ys[at]]))].sort(([a], [b]) => a - b);
  return { xs: pairs.map(([x]) => x), ys: pairs.map(([, y]) => y) };
}

/** @type {(xs: number[], x: number) => number} */
function lastUpTo(xs, x) {
  let [low, high] = [0, xs.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (xs[middle] <= x) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** @type {(line: Line, x: number) => number} */
function valueAt({ xs, ys }, x) {
  const at = lastUpTo(xs, x);
  return xs[at] === x
    ? ys[at]
    : ys[at] + ((ys[at + 1] - ys[at]) * (x - xs[at])) / (xs[at + 1] - xs[at]);
}
