// Numbers and times as text.

/** @import {Cell, Value} from "./parts.js" */

/** @type {(value: number) => string} */
export const count = (value) => Math.round(value).toLocaleString("en-US");

/** @type {(amount: number, noun: string) => string} */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(text: string, limit: number) => string} */
export const shorten = (text, limit) =>
  text.length > limit ? `${text.slice(0, limit - 1)}…` : text;

/** @type {(status: string) => string} */
export const words = (status) => status.replace("_", " ");

/** @type {(cell: Cell) => string} */
export const full = (cell) => String(cell[1] ?? cell[0]);

/** @type {(value: Value, digits?: number) => string} */
export function number(value, digits = 4) {
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "number") return shorten(value ?? "", 28);
  const size = Math.abs(value);
  if (Number.isSafeInteger(value) || (size >= 10 ** (digits - 1) && size < 1e9))
    return count(value);
  return size < 1e-4 || size >= 1e9 ? value.toExponential(digits - 1) : value.toPrecision(digits);
}

/**
 * A value to compute with. Text that is not an infinity gives NaN.
 * @type {(value: Value) => number}
 */
export function numeric(value) {
  if (typeof value === "number" || typeof value === "boolean") return Number(value);
  if (value && /^-?\d{16,}$/.test(value)) return Number(value);
  return value === "inf" ? Infinity : value === "-inf" ? -Infinity : NaN;
}

/**
 * A length of time in its two largest units.
 * @type {(seconds: number) => string}
 */
export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  /** @type {(part: number) => string} */
  const padded = (part) => String(part).padStart(2, "0");
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  if (hours) return `${hours}h ${padded(minutes)}m`;
  return minutes ? `${minutes}m ${padded(whole % 60)}s` : `${whole}s`;
}

/** @type {(seconds: number | undefined) => string} */
export function duration(seconds) {
  if (seconds === undefined) return "";
  return seconds < 9.95 && !Number.isInteger(seconds) ? `${seconds.toFixed(1)}s` : span(seconds);
}

/**
 * Time left, no more precisely than an estimate deserves.
 * @type {(seconds: number) => string}
 */
export function roughly(seconds) {
  const unit = [600, 60, 10, 5].find((each) => seconds >= 12 * each) ?? 1;
  return span(Math.max(1, Math.round(seconds / unit) * unit)).replace(/ 00s$/, "");
}
