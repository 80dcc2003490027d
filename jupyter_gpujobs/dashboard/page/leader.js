// What is winning, and the menus that say by what.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Head, Order} from "./parts.js"
 */
import { h } from "./dom.js";
import { entry } from "./parts.js";
import { config, opens, optionsOf, select } from "./pieces.js";

/** @type {(app: App, head: Head) => Child} */
export function leader(app, head) {
  const { order } = app;
  const names = app.parts.get("leaders")?.names ?? [];
  if (!names.length) return null;
  /** @type {(name: string, mode?: string) => void} */
  const pick = (name, mode = entry(app.columns.modes, name) ?? order?.[1] ?? "min") =>
    app.set(app, { objective: name ? [name, mode] : null });
  const options = optionsOf([...new Set([...names, order?.[0] ?? ""])]);
  /** @type {[string, string][]} */
  const modes = [
    ["min", "lowest"],
    ["max", "highest"],
  ];
  return h(
    "div.gj-tools",
    null,
    h(
      "div.gj-grow.gj-leader",
      null,
      order ? winner(app, head, order) : h("i", null, "Choose what to judge by, to see a leader."),
    ),
    h("i", null, "Judge by"),
    order && select("Direction", modes, order[1], (mode) => pick(order[0], mode)),
    select("Judge by", options, order?.[0] ?? "", (name) => pick(name)),
  );
}

/** @type {(app: App, head: Head, order: Order) => Child} */
function winner(app, head, [name, mode]) {
  const part = app.parts.get("leaders");
  const best = entry(part?.best, `${mode}:${name}`);
  const { seeds } = app.columns;
  if (!head.done && app.isStale)
    return h("i", null, "The sweep had not ended, so no winner is named.");
  if (!part?.known.includes(`${mode}:${name}`) && app.objective)
    return h("i", null, `The leader ${app.absence}.`);
  if (!best)
    return h("i", null, `No finished job has a number for ${name}${head.done ? "" : " yet"}.`);
  if (best.tie) return h("i", null, best.tie);
  const idle = best.idle ?? [];
  const what = `${mode === "max" ? "Highest" : "Lowest"} ${seeds.length ? "mean " : ""}${name}`;
  const [figure, over] = best.figure.split(/(?= over )/);
  /** @type {(job: number) => Child} */
  const configOf = (job) => config(app.rows.get(job)?.cells ?? new Map(), [...seeds, ...idle]);
  const rival = best.passedOver;
  const title = `${what}${rival ? " with every seed" : ""}${head.done ? "" : " so far"}: `;
  return [
    h(
      "span.gj-winner",
      idle.length ? null : opens(app, best.job),
      title,
      h("b", null, figure),
      over ?? (idle.length ? "" : `, job ${best.job}`),
      " \u2002",
      configOf(best.job),
      idle.length > 0 && h("i", null, `with any ${idle.join(", ")}`),
    ),
    rival &&
      h(
        "div.gj-note",
        opens(app, rival.job),
        `Better, but with a seed missing: ${rival.figure} \u2002`,
        configOf(rival.job),
      ),
  ];
}
