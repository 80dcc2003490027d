// Mapping values to pixels and to colours.

/**
 * @typedef {object} Scale
 * @property {(value: number) => number} at NaN for what it cannot show
 * @property {(pixel: number) => number} value
 * @property {[value: number, text: string][]} ticks
 * @property {string} key equal for scales that map alike
 */

import { scaleLinear, scaleLog } from "d3-scale";

// Each can be told from the others, and from both a white and a black page.
export const COLOURS = [
  "#3b82f6",
  "#f97316",
  "#10b981",
  "#e5484d",
  "#a855f7",
  "#06b6d4",
  "#d4a90a",
  "#ec4899",
];

/**
 * From violet at 0, through blue and green, to amber at 1.
 * @type {(share: number) => string}
 */
export const shade = (share) =>
  `oklch(${(0.52 + 0.26 * share).toFixed(3)} 0.16 ${Math.round(305 - 230 * share)})`;

/** @type {(value: number, isLog: boolean) => boolean} */
export const isDrawable = (value, isLog) => Math.abs(value) < 1e300 && (!isLog || value > 0);

/**
 * @param {[number, number]} range the values that must fit
 * @param {[number, number]} pixels
 * @param {{log?: boolean, ticks: number, widen?: boolean, whole?: boolean}} how `widen` to round ends, which change seldom
 * @returns {Scale}
 */
export function scale(range, [from, to], { log = false, ticks, widen = false, whole = false }) {
  let [low, high] = range[0] <= range[1] ? range : [1, 10];
  if (high - low <= Math.abs(high) * 1e-12) {
    const margin = whole && !log ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  const map = (log ? scaleLog() : scaleLinear()).domain([low, high]).range([from, to]);
  if (widen && log)
    map.domain([map.invert(from + (from - to) / 40), map.invert(to + (to - from) / 40)]);
  else if (widen) map.nice(30).range([from + (to - from) / 100, to + (from - to) / 100]);
  // A logarithmic scale has a tick at each digit, and its format leaves out those that would crowd.
  const isLabelled = map.tickFormat(ticks);
  const values = map.ticks(ticks).filter((each) => isLabelled(each) && (!whole || each % 1 === 0));
  return {
    at: (value) => (isDrawable(value, log) ? map(value) : NaN),
    value: map.invert,
    ticks: values.map((value) => [value, tickText(value)]),
    key: `${[map.domain(), from, to, log]}`,
  };
}

/** @type {(value: number) => string} */
function tickText(value) {
  const rounded = Number(value.toPrecision(13));
  const size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e7)
    ? rounded.toExponential().replace("+", "")
    : `${rounded}`;
}
