// The tab with a row for each job.

/**
 * @import {App, Tab} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Row, PageState} from "./parts.js"
 * @import {Column} from "./table.js"
 */
import { h } from "./dom.js";
import { count, duration, number, numeric, words } from "./format.js";
import { entry } from "./parts.js";
import { button, control, menu, note, opens, present, status } from "./pieces.js";
import { keyColumn, Table } from "./table.js";

/** @type {(row: Row) => boolean} */
export const isUnfinished = (row) => row.status === "running" || row.status === "queued";

/** @type {(app: App, row: Row) => void} */
export function askToCancel(app, row) {
  const config = present(row.cells)
    .map(([key, cell]) => `${key}=${cell[0]}`)
    .join(", ");
  const applies = () => isUnfinished(app.rows.get(row.job) ?? row);
  app.ask(`Cancel job ${row.job}${config && ` (${config})`}?`, applies, "cancel_job", row.job);
}

export class JobTable {
  status = "";
  offset = 0;

  /**
   * @param {App} app
   * @param {PageState | undefined} pageState
   */
  constructor(app, pageState) {
    this.app = app;
    /** @type {Table<Row>} */
    this.table = new Table(app, (row) => row.job);
    this.table.sort = pageState?.sort ?? "job";
    this.table.descending = !!pageState?.descending;
    this.table.onSort = () => {
      this.offset = 0;
    };
  }

  /** @param {string} status */
  show(status) {
    [this.status, this.offset] = [status, 0];
    this.table.change({});
  }

  /** Only a sweep too large to send whole needs the kernel's help to sort. */
  pageState() {
    const { status, offset, table } = this;
    if (!this.app.parts.get("table")?.jobs)
      return { sort: "job", descending: false, status: "", offset: 0 };
    return { sort: table.sort, descending: table.descending, status, offset };
  }

  /** @returns {Row[]} the jobs that the kernel has sent for the table */
  sent() {
    const { rows, parts } = this.app;
    const jobs = parts.get("table")?.jobs ?? [...rows.keys()].sort((a, b) => a - b);
    return jobs.flatMap((job) => rows.get(job) ?? []);
  }

  /** @type {(rows: Row[]) => Row[]} */
  matching(rows) {
    return this.table.filtered(
      rows.filter((row) => this.#hasStatus(row)),
      this.#columns(),
    );
  }

  get isFiltered() {
    return this.status !== "" || this.table.isFiltered;
  }

  /** @returns {Child} for the tabs that follow this one's filters */
  filterNote() {
    const clear = () => {
      this.table.filters.clear();
      this.show("");
    };
    return (
      this.isFiltered &&
      note(
        "Only the jobs that pass the filters under Jobs. ",
        button("Clear them", clear, { class: "gj-link" }),
      )
    );
  }

  /** @returns {Tab} */
  draw() {
    const { app } = this;
    const rows = this.sent().filter((row) => this.#hasStatus(row));
    this.table.comesSorted = !!app.parts.get("table")?.jobs && this.#isAnswered();
    const { tools, body } = this.table.draw(rows, this.#columns(), (row) => opens(app, row.job));
    const kinds = new Set([
      ...(app.parts.get("head")?.counts.map(([kind]) => kind) ?? []),
      this.status,
    ]);
    kinds.delete("");
    /** @type {[string, string][]} */
    const options = [
      ["", "all"],
      ...[...kinds].map((kind) => /** @type {[string, string]} */ ([kind, words(kind)])),
    ];
    return {
      tools: [menu("Show", options, this.status, (kind) => this.show(kind)), tools],
      body: [body, this.#stretch()],
    };
  }

  /** @type {(row: Row) => boolean} */
  #hasStatus({ status }) {
    return !this.status || this.status === (status === "stopping" ? "running" : status);
  }

  /** Whether the kernel has sent the rows in the order that is wanted. */
  #isAnswered() {
    const { app } = this;
    const answered = app.link?.pulse.pageState ?? app.parts.get("exported")?.pageState;
    return Object.entries(this.pageState()).every(
      ([name, value]) => !answered || Reflect.get(answered, name) === value,
    );
  }

  /** @returns {Child} */
  #stretch() {
    const { app } = this;
    const part = app.parts.get("table");
    if (!part?.jobs) return null;
    const { offset, matching, most } = part;
    if (!this.#isAnswered()) {
      return note(
        `This goes by only ${count(part.jobs.length)} of the jobs. The whole sweep in this order ${app.absence}.`,
      );
    }
    /** @type {(label: string, to: number) => Child} */
    const move = (label, to) => {
      const go = () => {
        this.offset = to;
        this.table.change({});
      };
      return app.link && to >= 0 && to < matching && [" ", button(label, go, { class: "gj-link" })];
    };
    const range = `${count(offset + 1)}–${count(offset + part.jobs.length)}`;
    return (
      matching > most &&
      note(
        `The table and its filters cover jobs ${range} of ${count(matching)} in this order.`,
        move(`Previous ${count(most)}`, offset - most),
        move(`Next ${count(most)}`, offset + most),
      )
    );
  }

  /** @returns {Column<Row>[]} */
  #columns() {
    const { app } = this;
    const { keys, names, modes, mixed } = app.columns;
    /** @type {(id: string, title: string, of: (row: Row) => number | undefined) => Column<Row>} */
    const counter = (id, title, of) => ({
      id,
      title,
      number: (row) => of(row) ?? NaN,
      texts: (row) => [`${of(row) ?? ""}`],
    });
    /** @type {(name: string) => Column<Row>} */
    const value = (name) => ({
      id: `value:${name}`,
      title: name,
      kind: "gj-value",
      highestFirst: entry(modes, name) === "max",
      number: (row) => numeric(row.values.get(name)),
      texts: (row) => [number(row.values.get(name)), `${row.values.get(name) ?? ""}`],
    });
    /** @type {(row: Row) => Child} */
    const cancel = (row) =>
      isUnfinished(row) &&
      h(
        "span",
        { onclick: (/** @type {Event} */ event) => event.stopPropagation() },
        control(app, "Cancel", () => askToCancel(app, row), { class: "gj-link gj-cancel" }),
      );
    return [
      counter("job", "Job", (row) => row.job),
      {
        id: "status",
        title: "Status",
        number: () => NaN,
        texts: (row) => [
          words(row.status),
          [words(row.status), row.reason].filter(Boolean).join(": "),
        ],
        draw: (row) => [
          status(row.status),
          row.fraction !== undefined && h("i", null, ` ${Math.round(100 * row.fraction)}%`),
        ],
      },
      ...keys.map((key) => keyColumn(key, (/** @type {Row} */ row) => row.cells.get(key))),
      ...names.map(value),
      {
        ...counter("time", "Time", (row) => row.time),
        kind: "gj-value gj-faint",
        texts: (row) => [duration(row.time)],
      },
      {
        id: "device",
        title: "Device",
        kind: "gj-faint",
        number: () => NaN,
        texts: (row) => [row.device ?? ""],
      },
      ...(mixed ? [counter("code", "Code", (row) => row.code)] : []),
      {
        id: "cancel",
        title: "",
        kind: "gj-last",
        number: () => NaN,
        texts: () => [],
        draw: cancel,
      },
    ];
  }
}
