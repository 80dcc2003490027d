// A table that sorts and filters by any column, a page at a time.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Cell} from "./parts.js"
 */
import { h } from "./dom.js";
import { FILTER_HELP, matcher } from "./filter.js";
import { count, full, numeric, shorten } from "./format.js";
import { button, empty } from "./pieces.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} id
 * @property {string} title
 * @property {(row: T) => number} number to sort and filter by; NaN if there is none
 * @property {(row: T) => string[]} texts the shown one, and then a fuller one
 * @property {(row: T) => Child} [draw]
 * @property {string} [kind] a class
 * @property {boolean} [highestFirst]
 */

const PAGE = 12;

/**
 * @template T
 * @param {string} key
 * @param {(row: T) => Cell | null | undefined} cellOf
 * @returns {Column<T>}
 */
export function keyColumn(key, cellOf) {
  /** @type {(row: T) => string[]} */
  const texts = (row) => {
    const cell = cellOf(row);
    return cell ? [cell[0], full(cell)] : [];
  };
  return { id: `key:${key}`, title: key, number: (row) => numeric(cellOf(row)?.[1]), texts };
}

/** @template T */
export class Table {
  sort = "";
  descending = false;
  /** The kernel has put the rows in order, as it does for a sweep that is too large to send. */
  comesSorted = false;
  page = 0;
  showsFilters = false;
  /** @type {Map<string, string>} */
  filters = new Map();
  /** @type {(() => void) | null} */
  onSort = null;
  /** @type {number[] | null} While the pointer is on the rows they keep their places, or a click could hit another. */
  #held = null;

  /**
   * @param {App} app
   * @param {(row: T) => number} idOf
   */
  constructor(app, idOf) {
    this.app = app;
    this.idOf = idOf;
  }

  get isFiltered() {
    return [...this.filters.values()].some((query) => query.trim());
  }

  /** @param {Partial<Table<T>>} changes */
  change(changes) {
    this.#held = null;
    this.app.set(/** @type {Table<T>} */ (this), { page: 0, ...changes });
  }

  /** @type {(rows: T[], columns: Column<T>[]) => T[]} */
  filtered(rows, columns) {
    const tests = columns.flatMap((column) => {
      const query = this.filters.get(column.id)?.trim();
      return query ? [{ column, matches: matcher(query) }] : [];
    });
    return rows.filter((row) =>
      tests.every(({ column, matches }) => matches(column.number(row), column.texts(row))),
    );
  }

  /**
   * @param {T[]} rows
   * @param {Column<T>[]} columns
   * @param {(row: T) => Record<string, unknown>} propsOf
   * @returns {{tools: Child, body: Child}}
   */
  draw(rows, columns, propsOf) {
    const chosen = this.#sorted(this.filtered(rows, columns), columns);
    this.page = Math.max(0, Math.min(this.page, Math.ceil(chosen.length / PAGE) - 1));
    const first = this.page * PAGE;
    const byId = new Map(this.#held ? rows.map((row) => [this.idOf(row), row]) : []);
    const held = this.#held?.flatMap((id) => byId.get(id) ?? []) ?? [];
    const shown = [...new Set([...held, ...chosen.slice(first, first + PAGE)])].slice(0, PAGE);
    const pointer = {
      onpointermove: () => {
        this.#held = shown.map(this.idOf);
      },
      onpointerleave: () => this.change({ page: this.page }),
    };
    const lines = shown.map((row) =>
      h(
        "tr",
        { key: this.idOf(row), ...propsOf(row) },
        columns.map((column) => cell(column, row)),
      ),
    );
    const head = h(
      "thead",
      null,
      h(
        "tr",
        null,
        columns.map((column) => this.#heading(column)),
      ),
      this.showsFilters &&
        h(
          "tr.gj-filters",
          null,
          columns.map((column) => this.#filter(column)),
        ),
    );
    const toggle = () => this.change({ showsFilters: !this.showsFilters, filters: new Map() });
    /** @type {(label: string, sign: string, page: number) => Child} */
    const turn = (label, sign, page) =>
      button(sign, () => this.change({ page }), {
        "aria-label": label,
        class: "gj-turn",
        disabled: page < 0 || page * PAGE >= chosen.length,
      });
    return {
      tools: [
        button("Filter", toggle, { "aria-pressed": String(this.showsFilters) }),
        chosen.length > 0 &&
          h(
            "i",
            null,
            `${count(first + 1)}–${count(Math.min(chosen.length, first + PAGE))} of ${count(chosen.length)}`,
          ),
        turn("Previous", "‹", this.page - 1),
        turn("Next", "›", this.page + 1),
      ],
      body: [
        h("div.gj-table", null, h("table", null, head, h("tbody", pointer, lines))),
        !shown.length && empty("Nothing to show."),
      ],
    };
  }

  /**
   * Numbers, then texts, then gaps, whichever way it goes.
   * @type {(rows: T[], columns: Column<T>[]) => T[]}
   */
  #sorted(rows, columns) {
    const column = columns.find(({ id }) => id === this.sort);
    if (!column || this.comesSorted) return rows;
    const sign = this.descending ? -1 : 1;
    const keys = rows.map((row) => {
      const [number, text] = [column.number(row), column.texts(row).at(-1) ?? ""];
      return { row, number, text, rank: Number.isNaN(number) ? (text ? 1 : 2) : 0 };
    });
    /** @type {(a: number | string, b: number | string) => number} */
    const compare = (a, b) => sign * (Number(a > b) - Number(a < b));
    keys.sort(
      (a, b) => a.rank - b.rank || (a.rank ? compare(a.text, b.text) : compare(a.number, b.number)),
    );
    return keys.map(({ row }) => row);
  }

  /** @type {(column: Column<T>) => Child} */
  #heading({ id, title, kind, highestFirst }) {
    const isSorted = id === this.sort;
    const sort = () => {
      this.change({ sort: id, descending: isSorted ? !this.descending : !!highestFirst });
      this.onSort?.();
    };
    const direction = isSorted && (this.descending ? "descending" : "ascending");
    return h(
      "th",
      { key: id, class: kind, "aria-sort": direction },
      title && button(shorten(title, 28), sort, { title }),
    );
  }

  /** @type {(column: Column<T>) => Child} */
  #filter({ id, title }) {
    /** @param {{target: HTMLInputElement}} event */
    const oninput = ({ target }) => this.change({ filters: this.filters.set(id, target.value) });
    const props = {
      "aria-label": `Filter ${title}`,
      title: FILTER_HELP,
      size: 1,
      value: this.filters.get(id) ?? "",
      oninput,
    };
    return h("td", { key: id }, title && h("input", props));
  }
}

/** @type {<T>(column: Column<T>, row: T) => Child} */
function cell(column, row) {
  const [text, title] = column.texts(row);
  return h(
    "td",
    { key: column.id, class: column.kind, title: title !== text && title },
    column.draw ? column.draw(row) : text,
  );
}
