// What is winning, and the menus that say by what.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Head, Order} from "./parts.js"
 */
import { h } from "./dom.js";
import { entry } from "./parts.js";
import { opens, optionsOf, select } from "./pieces.js";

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
  const sentences = entry(app.parts.get("leaders")?.best, `${mode}:${name}`);
  if (!head.done && app.isStale)
    return h("i", null, "The sweep had not ended, so no winner is named.");
  if (!sentences && app.objective) return h("i", null, `The leader ${app.absence}.`);
  if (!sentences?.length)
    return h("i", null, `No finished job has a number for ${name}${head.done ? "" : " yet"}.`);
  return sentences.map(([before, figure, after, job], at) => [
    h(
      figure ? "div.gj-winner" : at ? "div.gj-note" : "div",
      job === null ? null : opens(app, job),
      before,
      figure && h("b", null, figure),
      after,
    ),
    " ",
  ]);
}
