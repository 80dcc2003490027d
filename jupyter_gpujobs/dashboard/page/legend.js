// Giving curves their colours, and saying what those mean.

/**
 * @import {App} from "./app.js"
 * @import {Chart, Series} from "./chart.js"
 * @import {Child} from "./dom.js"
 * @typedef {{colour: string, members: Series[], text: Child, job?: number}} Entry
 */
import { h } from "./dom.js";
import { count, full, number, numeric } from "./format.js";
import { opens } from "./pieces.js";
import { COLOURS, shade } from "./scales.js";

const MOST_ENTRIES = 12;

/**
 * Colour the lines that end best.
 * @type {(series: Series[], mode: string) => {entries: Entry[], words: string}}
 */
export function colourTheBest(series, mode) {
  /** @type {(each: Series) => number} */
  const endOf = ({ final, line }) => final ?? line.ys.at(-1) ?? NaN;
  /** @type {(each: Series) => number} */
  const badness = (each) => {
    const last = endOf(each);
    return Number.isNaN(last) ? Number.MAX_VALUE : mode === "max" ? -last : last;
  };
  const best = series
    .toSorted((a, b) => Number(!!a.lacksSeed) - Number(!!b.lacksSeed) || badness(a) - badness(b))
    .slice(0, COLOURS.length);
  const free = new Set(COLOURS);
  for (const each of best.toSorted((a, b) => a.job - b.job)) {
    const own = COLOURS[each.job % COLOURS.length]; // so that a job tends to keep its colour
    each.colour = free.has(own) ? own : [...free].at(-1);
    free.delete(each.colour ?? "");
  }
  const entries = best.map((each) => ({
    colour: each.colour ?? "",
    members: [each],
    job: each.job,
    text: [h("b.gj-last-value", null, number(endOf(each))), " ", each.name()],
  }));
  const words = `In colour, the ${best.length} of ${count(series.length)} that end ${mode === "max" ? "highest" : "lowest"}. `;
  return { entries, words: series.length > best.length ? words : "" };
}

/**
 * Colour the lines by their value for a config key.
 * @type {(app: App, series: Series[], key: string) => {entries: Entry[], words: string}}
 */
export function colourByKey(app, series, key) {
  /** @type {(each: Series) => import("./parts.js").Cell} */
  const cellOf = (each) => app.rows.get(each.job)?.cells.get(key) ?? ["(absent)"];
  const groups = [...Map.groupBy(series, (each) => cellOf(each)[0]).values()];
  /** @type {(members: Series[]) => number} */
  const size = (members) => {
    const value = numeric(cellOf(members[0])[1]);
    return Number.isNaN(value) ? Number.MAX_VALUE : value;
  };
  groups.sort((a, b) => size(a) - size(b));
  const entries = groups.map((members, at) => {
    const colour = groups.length > COLOURS.length ? shade(at / (groups.length - 1)) : COLOURS[at];
    for (const each of members) each.colour = colour;
    const cell = cellOf(members[0]);
    return {
      colour,
      members,
      text: h("span", { title: full(cell) }, h("i", null, `${key}=`), cell[0]),
    };
  });
  const step = Math.ceil(entries.length / MOST_ENTRIES);
  return {
    entries: entries.filter((_, at) => at % step === 0 || at === entries.length - 1),
    words: step > 1 ? `The colours run through ${count(entries.length)} values of ${key}. ` : "",
  };
}

/** @type {(app: App, chart: Chart, entries: Entry[]) => Child} */
export function legend(app, chart, entries) {
  /** @type {(members: Series[]) => (event: {target: Element}) => void} */
  const show =
    (members) =>
    ({ target }) =>
      chart.emphasise(target.closest(".gj-panel"), members);
  const items = entries.map(({ colour, members, text, job }) =>
    h(
      "div",
      {
        ...(job !== undefined && opens(app, job)),
        onpointerenter: show(members),
        onpointerleave: show([]),
      },
      h("u", { style: `background:${colour}` }),
      text,
    ),
  );
  return h("div.gj-legend", { class: entries[0]?.job === undefined && "gj-inline" }, items);
}
