// The tab with a row for each setting: the mean and spread of each value over its seeds.

/**
 * @import {App, Tab} from "./app.js"
 * @import {Setting} from "./parts.js"
 * @import {Column} from "./table.js"
 */
import { h } from "./dom.js";
import { count, number, numeric } from "./format.js";
import { entry } from "./parts.js";
import { button, empty, note } from "./pieces.js";
import { keyColumn, Table } from "./table.js";

export class SettingTable {
  #sortedFor = "";

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    /** @type {Table<Setting>} */
    this.table = new Table(app, (row) => row.setting);
  }

  /** @returns {Tab} */
  draw() {
    const { app, table } = this;
    const { order } = app;
    const part = app.parts.get("settings");
    if (!part) return { tools: null, body: empty(`The table of settings ${app.absence}.`) };
    if (order && `${order}` !== this.#sortedFor) {
      [this.#sortedFor, table.sort, table.descending] = [
        `${order}`,
        `value:${order[0]}`,
        order[1] === "max",
      ];
    }
    const judged = Math.max(0, part.names.indexOf(order?.[0] ?? ""));
    /** @type {Column<Setting>[]} */
    const columns = [
      ...part.keys.map((key, at) => keyColumn(key, (/** @type {Setting} */ row) => row.cells[at])),
      {
        id: "n",
        title: "n",
        number: (row) => row.values[judged]?.[2] ?? 0,
        texts: (row) => [`${row.values[judged]?.[2] ?? 0} of ${row.size}`],
        draw: (row) => {
          const n = row.values[judged]?.[2] ?? 0;
          const diverged = row.diverged[judged] > 0 && `, ${row.diverged[judged]} diverged`;
          return h(n < row.size ? "span.gj-few" : "i", null, `${n} of ${row.size}`, diverged);
        },
      },
      ...part.names.map((name, at) => this.#value(name, at, judged)),
      {
        id: "jobs",
        title: "Jobs",
        number: () => NaN,
        texts: (row) => [row.jobs.join(" ")],
        draw: (row) => [
          row.jobs.map((job) => [button(`${job}`, () => app.open(job), { class: "gj-link" }), " "]),
          row.size > row.jobs.length && "…",
        ],
      },
    ];
    const { tools, body } = table.draw(part.rows, columns, () => ({}));
    const cut =
      part.total > part.rows.length &&
      ` These are ${order ? "the best " : ""}${count(part.rows.length)} of ${count(part.total)} settings; summary() has them all.`;
    return {
      tools,
      body: [
        body,
        note(
          `Mean ± standard deviation over ${app.columns.seeds.join(" and ")}, from finished jobs only.`,
          cut,
        ),
      ],
    };
  }

  /** @type {(name: string, at: number, judged: number) => Column<Setting>} */
  #value(name, at, judged) {
    return {
      id: `value:${name}`,
      title: name,
      kind: "gj-value",
      highestFirst: entry(this.app.columns.modes, name) === "max",
      number: (row) => numeric(row.values[at]?.[0]),
      texts: (row) => (row.values[at] ? [number(row.values[at][0]), `${row.values[at][0]}`] : []),
      draw: (row) => {
        const [mean, std, n] = row.values[at] ?? [];
        const isFewer = n !== undefined && n !== row.values[judged]?.[2];
        return [
          number(mean),
          std !== null && std !== undefined && h("i", null, ` ± ${number(std, 2)}`),
          isFewer && h("span.gj-few", null, ` (${n})`),
        ];
      },
    };
  }
}
