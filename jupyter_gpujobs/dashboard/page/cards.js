// A card for each device, with a bar for each job that is running on it.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Card, Head, Row} from "./parts.js"
 */
import { h } from "./dom.js";
import { count, full, number, roughly, shorten, span } from "./format.js";
import { bar, note, opens, present, select } from "./pieces.js";

const BARS = 32;
const EMPTY_SLOTS = 2; // drawn, so that the page does not jump between one job and the next

/** @type {(app: App, head: Head) => Child} */
export function cards(app, head) {
  const part = app.parts.get("cards");
  if (!part?.cards.length) return null;
  const columns = Math.ceil(part.cards.length / Math.ceil(part.cards.length / 4));
  return [
    h(
      "div.gj-cards",
      { style: `--gj-columns:${columns}` },
      part.cards.map((each) => card(app, each, head.done)),
    ),
    part.others > 0 && note(`and ${count(part.others)} more devices`),
  ];
}

/** @type {(app: App, card: Card, isDone: boolean) => Child} */
function card(app, card, isDone) {
  const rows = card.jobs.flatMap((job) => app.rows.get(job) ?? []);
  const free = isDone ? 0 : Math.min(card.slots, EMPTY_SLOTS) - rows.length - card.others.length;
  const isOff = card.adjustable && !card.slots;
  return h(
    "div.gj-card",
    { key: card.key, class: (isOff || card.trouble) && "gj-off" },
    h(
      "div.gj-device",
      null,
      h("b", null, card.label),
      h("span", { title: card.name }, card.name),
      slots(app, card),
    ),
    meters(card),
    share(card, rows),
    card.trouble &&
      h(
        "p.gj-trouble",
        { title: card.trouble },
        card.trouble.startsWith("It ") ? card.trouble : "Set aside for now",
      ),
    rows.slice(0, BARS).map((row) => job(app, row)),
    rows.length > BARS && note(`and ${count(rows.length - BARS)} more running`),
    [...new Set(card.others)].map((name) => {
      const amount = card.others.filter((each) => each === name).length;
      return h(
        "div.gj-slot.gj-other",
        { title: name },
        `${amount} job${amount > 1 ? "s" : ""} of ${name}`,
      );
    }),
    isOff &&
      h(
        "div.gj-slot.gj-other",
        null,
        rows.length ? "Switched off: it takes no more jobs" : "Switched off",
      ),
    !card.trouble && Array.from({ length: free }, () => h("div.gj-slot.gj-free", null, "no job")),
  );
}

/** @type {(app: App, card: Card) => Child} */
function slots(app, card) {
  const { link } = app;
  if (!link || !card.adjustable) return null;
  const counts = [...new Set([1, 2, 3, 4, 6, 8, 12, 16, card.slots || 1])].sort((a, b) => a - b);
  /** @type {[string, string][]} */
  const options = card.auto
    ? [["8", "auto"]]
    : counts.map((n) => [`${n}`, `${n} slot${n > 1 ? "s" : ""}`]);
  /** @type {(value: string) => void} */
  const choose = (value) => {
    link.act("slots", { key: card.key, count: Number(value) });
    app.redraw();
  };
  const value = `${card.auto && card.slots ? 8 : card.slots}`;
  return select(`Slots on ${card.label}`, [["0", "off"], ...options], value, choose, {
    disabled: !!link.obstacle,
  });
}

/** @type {(label: string, value: string, parts: [string, number][]) => Child} */
function meter(label, value, parts) {
  return h(
    "div.gj-meter",
    null,
    h("div.gj-split", null, h("i", null, label), " ", h("span", null, value)),
    bar(parts),
  );
}

/** @type {(card: Card) => Child} */
function meters({ usage }) {
  if (!usage) return null;
  const [used, total, busy] = usage;
  const filled = used !== null && total ? used / total : 0;
  const memory =
    used !== null && total
      ? `${(used / 2 ** 30).toFixed(1)} / ${Math.round(total / 2 ** 30)} GB`
      : "n/a";
  return h(
    "div.gj-meters",
    null,
    meter("Mem", memory, [[filled > 0.92 ? "full" : "level", filled]]),
    meter("Util", busy === null ? "n/a" : `${busy}%`, [["level", (busy ?? 0) / 100]]),
  );
}

/**
 * A bar of this card's jobs, assuming that it will take its slots' share of those queued.
 * @type {(card: Card, rows: Row[]) => Child}
 */
function share(card, rows) {
  const ended = Object.fromEntries(card.ended);
  const whole =
    card.ended.reduce((sum, [, amount]) => sum + amount, rows.length + card.toCome) || 1;
  const running = rows.reduce((sum, row) => sum + (row.fraction ?? 0), 0);
  const failed = (ended.failed ?? 0) + (ended.timed_out ?? 0);
  const words = `${count(ended.done ?? 0)} done${failed ? `, ${count(failed)} failed` : ""}`;
  return meter(
    "Jobs",
    words,
    [...card.ended, /** @type {[string, number]} */ (["running", running])].map(
      ([kind, amount]) => [kind, amount / whole],
    ),
  );
}

/** @type {(app: App, row: Row) => Child} */
function job(app, row) {
  const { fraction, left, status } = row;
  const spent = span(row.time ?? 0);
  let when = fraction === undefined && row.count ? `${count(row.count)} in ${spent}` : spent;
  if (left && !app.isStale) when = `${roughly(left)} left`;
  if (status === "stopping") when = "Stopping";
  const first = app.order?.[0];
  const values = [...row.values]
    .filter(([, value]) => value !== null && value !== undefined)
    .sort(([a], [b]) => Number(b === first) - Number(a === first))
    .slice(0, 4);
  const title = present(row.cells)
    .map(([key, cell]) => `${key}=${full(cell)}`)
    .join("\n");
  return h(
    "div.gj-slot",
    { key: row.job, title, ...opens(app, row.job) },
    h("div.gj-what", null, h("b", null, `#${row.job}`), " ", brief(app, row)),
    h(
      "div.gj-running-bar",
      null,
      bar([fraction === undefined ? ["unknown", 1] : [status, fraction]]),
      h("span", null, when),
    ),
    h(
      "div.gj-figures",
      null,
      values.map(([name, value]) => [
        h(
          "span.gj-pair",
          null,
          h("i", null, shorten(name, 18)),
          h("span", null, ` ${number(value)}`),
        ),
        " ",
      ]),
    ),
  );
}

/**
 * A job's config for two short lines: first the keys on which the running jobs differ, and where
 * it would not fit, texts without their keys.
 * @type {(app: App, row: Row) => Child}
 */
function brief(app, row) {
  const cards = app.parts.get("cards")?.cards ?? [];
  const peers = cards.flatMap(({ jobs }) => jobs).slice(0, 64);
  /** @type {(pair: [string, import("./parts.js").Cell]) => number} */
  const isShared = ([key, [label]]) =>
    Number(peers.every((job) => app.rows.get(job)?.cells.get(key)?.[0] === label));
  const pairs = present(row.cells).sort((a, b) => isShared(a) - isShared(b));
  const room = (2 * app.width) / Math.min(4, cards.length) / 8.5;
  const fits =
    pairs.reduce((sum, [key, [label]]) => sum + key.length + label.length + 2, 4) <= room;
  return pairs.slice(0, 8).map(([key, [label, value]]) => {
    const isNamed = fits || typeof value === "number" || /^(True|False|None)$/.test(label);
    return [
      h(
        "span.gj-pair",
        null,
        isNamed && h("i", null, `${shorten(key, fits ? 30 : 6)}=`),
        h("span", null, label),
      ),
      " ",
    ];
  });
}
