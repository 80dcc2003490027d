// What a user types above a column.

const NUMBER = String.raw`[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?`;
const COMPARISON = new RegExp(`^([<>]=?)\\s*(${NUMBER})$`);
const RANGE = new RegExp(`^(${NUMBER})\\s*\\.\\.\\s*(${NUMBER})$`);

export const FILTER_HELP =
  "Text, a number, > 0.9, or 1e-4..1e-2. Commas give choices, and ! negates.";

/**
 * @param {string} query
 * @returns {(value: number, texts: string[]) => boolean} given NaN for what is not a number
 */
export function matcher(query) {
  const negated = /^\s*!=?/.exec(query);
  const tests = query
    .slice(negated?.[0].length)
    .split(",")
    .map((part) => part.trim().toLowerCase())
    .filter(Boolean)
    .map(test);
  return (value, texts) => !tests.length || tests.some((each) => each(value, texts)) === !negated;
}

/** @type {(part: string) => (value: number, texts: string[]) => boolean} */
function test(part) {
  const [comparison, range] = [COMPARISON.exec(part), RANGE.exec(part)];
  if (range) return (value) => Number(range[1]) <= value && value <= Number(range[2]);
  if (comparison) {
    const [sign, limit] = [comparison[1], Number(comparison[2])];
    return (value) =>
      (sign[0] === "<" ? value < limit : value > limit) || (sign[1] === "=" && value === limit);
  }
  const word = part.replace(/^=+\s*/, "");
  return (value, texts) => {
    const lower = texts.map((text) => text.toLowerCase());
    // A number is matched whole, or 0.1 would find 0.15 and 10.1 too.
    if (!Number.isNaN(value)) return value === Number(word) || lower.includes(word);
    return lower.some((text) => (word === part ? text.includes(word) : text === word));
  };
}
