// Choosing, of the parts that the kernel has sent, the finest that has a line.

/**
 * @import {Detail, Parts, Points, Trace} from "./parts.js"
 * @typedef {{xs: number[], ys: number[], stds?: number[]}} Line
 * @typedef {Omit<Trace, "line" | "replaced"> & {line: Line, replaced: Line[], partial: boolean}} Lines
 * @typedef {{metric: string, x: string, zoom?: [number, number]}} Subject
 */
import { numeric } from "./format.js";
import { entry } from "./parts.js";

/** @type {Detail[]} */
const FINEST_FIRST = ["zoomed", "focus", "curves"];
/** @type {WeakMap<Trace, Lines>} */
const known = new WeakMap();

/**
 * A job's lines, or the mean that goes by that job. Null if there are none, and undefined if the
 * kernel has yet to send them.
 * @type {(parts: Parts, job: number, subject: Subject, kind?: "" | "mean ") => Lines | null | undefined}
 */
export function linesOf(parts, job, { metric, x, zoom }, kind = "") {
  const fitting = FINEST_FIRST.flatMap((detail) => parts.of(`${kind}${detail}`, job, x) ?? [])
    .filter((part) => part.x === x && [metric, ""].includes(part.only))
    .filter((part) => !part.zoom || (zoom && part.zoom[0] <= zoom[0] && zoom[1] <= part.zoom[1]));
  const part = fitting.find((each) => !each.partial) ?? fitting.at(-1);
  const trace = entry(part?.traces, metric);
  if (!trace) return part && !part.partial ? null : undefined;
  if (!known.has(trace)) {
    const replaced = (trace.replaced ?? []).map(lineOf);
    known.set(trace, { ...trace, line: lineOf(trace.line), replaced, partial: !!part?.partial });
  }
  return known.get(trace);
}

/** @type {(points: Points) => Line} */
const lineOf = ([xs, ys, stds]) => ({ xs, ys: ys.map(numeric), stds: stds?.map(numeric) });
