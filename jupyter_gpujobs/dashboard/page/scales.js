// Mapping values to pixels and to colours.

/**
 * @typedef {object} Scale
 * @property {(value: number) => number} at NaN for what it cannot show
 * @property {(pixel: number) => number} value
 * @property {[value: number, text: string][]} ticks
 * @property {string} key equal for scales that map alike
 */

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
  const forward = log ? Math.log10 : Number;
  /** @type {(value: number) => number} */
  const back = (value) => (log ? 10 ** value : value);
  let [low, high] = range[0] <= range[1] ? range.map(forward) : [0, 1];
  if (high - low <= Math.abs(high) * 1e-12) {
    const margin = whole ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low - margin, high + margin];
  }
  if (widen) {
    const unit = roundStep((high - low) / 30);
    [low, high] = [(Math.floor(low / unit) - 0.3) * unit, (Math.ceil(high / unit) + 0.3) * unit];
  }
  const values =
    log && high - low > 0.6
      ? logTicks(low, high, ticks)
      : evenTicks(back(low), back(high), ticks, whole);
  return {
    at: (value) =>
      isDrawable(value, log) ? from + ((forward(value) - low) / (high - low)) * (to - from) : NaN,
    value: (pixel) => back(low + ((pixel - from) / (to - from)) * (high - low)),
    ticks: values.map((value) => [value, tickText(value)]),
    key: `${[low, high, from, to, log]}`,
  };
}

/** @type {(rough: number) => number} */
function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * ([1, 2, 5].find((each) => each * power >= rough) ?? 10);
}

/** @type {(low: number, high: number, most: number, whole: boolean) => number[]} */
function evenTicks(low, high, most, whole) {
  const step = Math.max(Number(whole), roundStep((high - low) / most));
  const first = Math.ceil(low / step);
  return Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, at) => (first + at) * step,
  );
}

/** @type {(low: number, high: number, most: number) => number[]} */
function logTicks(low, high, most) {
  const factors = high - low < most / 3 ? [1, 2, 5] : [1];
  return evenTicks(Math.floor(low), high, most, true)
    .flatMap((power) => factors.map((factor) => factor * 10 ** power))
    .filter((value) => Math.log10(value) >= low - 1e-9 && Math.log10(value) <= high + 1e-9);
}

/** @type {(value: number) => string} */
function tickText(value) {
  const rounded = Number(value.toPrecision(13));
  const size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e7)
    ? rounded.toExponential().replace("+", "")
    : `${rounded}`;
}
