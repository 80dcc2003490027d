// The parts that the kernel sends: their shapes, and reading each once.

/**
 * @typedef {number | string | boolean | null | undefined} Value NaN and infinity come as text.
 * @typedef {[label: string, full?: number | string]} Cell A config's value.
 * @typedef {[name: string, mode: string]} Order
 * @typedef {[status: string, count: number][]} Counts
 *
 * @typedef {object} Head
 * @property {string} title
 * @property {string} name if the title is not the name
 * @property {Counts} counts
 * @property {number} stopping
 * @property {number} elapsed
 * @property {boolean} elapsedIsLowerBound
 * @property {number | null} left
 * @property {boolean} done
 * @property {boolean} paused
 * @property {boolean} canRetry
 * @property {[level: string, text: string][]} notices
 * @property {{name: string, folder: string, origin: string} | null} behind the sweep in the way
 *
 * @typedef {object} Card
 * @property {string} key
 * @property {string} label
 * @property {string} name
 * @property {number} slots
 * @property {boolean} adjustable
 * @property {boolean} auto
 * @property {string | false} trouble
 * @property {[used: number | null, total: number | null, busy: number | null] | false} usage
 * @property {Counts} ended
 * @property {number} toCome its share of the queued jobs
 * @property {number[]} jobs
 * @property {string[]} others a line for each job of another sweep
 *
 * @typedef {object} Columns
 * @property {string[]} keys of the configs, those that vary
 * @property {string[]} seeds those of the keys that settings are averaged over
 * @property {string[]} names of the values in the tables
 * @property {string[]} reported the metrics that have curves
 * @property {string} metric to draw until one is chosen
 * @property {Record<string, string>} modes
 * @property {boolean} mixed some jobs ran other code
 *
 * @typedef {object} RowFacts
 * @property {number} job
 * @property {string} status
 * @property {number} [time]
 * @property {string} [device]
 * @property {number} [code]
 * @property {number} [setting]
 * @property {string} [reason]
 * @property {number} [count] of a running job's bar
 * @property {number} [fraction]
 * @property {number} [left]
 *
 * @typedef {RowFacts & {cells: Map<string, Cell | null>, values: Map<string, Value>}} Row
 * @typedef {{keys: string[], names: string[], rows: (RowFacts & {cells: (Cell | null)[], values: Value[]})[]}} Chunk
 * @typedef {[mean: Value, std: Value, n: number]} Spread
 * @typedef {{setting: number, cells: (Cell | null)[], values: (Spread | null)[], diverged: number[], size: number, jobs: number[]}} Setting
 * @typedef {{reason: string, varies: boolean, count: number, jobs: number[], excerpt: string[]}} Failure
 * @typedef {[xs: number[], ys: Value[], stds?: Value[]]} Points
 * @typedef {{line: Points, replaced?: Points[], thinned?: boolean, restarted?: boolean, n?: number | string, final?: Value, lacksSeed?: boolean}} Trace The last three are a mean's.
 * @typedef {{traces: Record<string, Trace>, partial?: boolean, only: string, x: string, zoom: [number, number] | null}} Curves
 * @typedef {[before: string, figure: string, after: string, job: number | null]} Sentence
 * @typedef {[start: number, end: number, text: string]} LogLine
 *
 * @typedef {object} PageState See page_state.py.
 * @property {string} tab
 * @property {number | null} job
 * @property {number | null} before
 * @property {string} metric
 * @property {string} x
 * @property {[number, number] | null} zoom
 * @property {boolean} wants_plain
 * @property {Order | null} objective
 * @property {string} sort
 * @property {boolean} descending
 * @property {string} status
 * @property {number} offset
 *
 * @typedef {object} SweepParts
 * @property {Head} head
 * @property {{cards: Card[], others: number}} cards
 * @property {Columns} columns
 * @property {{groups: Failure[], others: number}} failures
 * @property {{order: Order | null, names: string[], best: Record<string, Sentence[]>}} leaders
 * @property {{keys: string[], names: string[], rows: Setting[], total: number}} settings
 * @property {{jobs: number[] | null, matching: number, offset: number, most: number}} table Its jobs are null for all.
 * @property {{slots: Record<string, number>, started: number}} followed
 * @property {{earlier: {folder: string, words: string}[], attach: string}} kernel
 * @property {Record<string, number>} ceilings by metric, above which only diverged lines go
 * @property {Record<string, string>} plain
 * @property {{time: string, pageState: PageState}} exported
 *
 * @typedef {"curves" | "focus" | "zoomed"} Detail All metrics; one, more finely or against another; a stretch of that.
 * @typedef {Record<Detail | `mean ${Detail}`, Curves> & OtherJobParts} JobParts A setting's mean is a part of one of its jobs.
 *
 * @typedef {object} OtherJobParts
 * @property {{lines: LogLine[]}} log
 * @property {{lines: LogLine[]}} earlier
 * @property {{outputs: {image?: string, page?: string, height?: number, text?: string}[], cut: boolean}} outputs
 * @property {{config: [string, string][], values: [string, Value][], facts: string[], reason: string, traceback: string}} facts
 */

const ROW_PARTS = [...Array.from({ length: 40 }, (_, number) => `rows/${number}`), "running"];

export class Parts {
  /** @type {Map<string, {text: string | undefined, value: any}>} */
  #parsed = new Map();
  /** @type {WeakMap<Chunk, Row[]>} */
  #rows = new WeakMap();
  #textOf;

  /** @param {(name: string) => string | undefined} textOf */
  constructor(textOf) {
    this.#textOf = textOf;
  }

  /**
   * @template {keyof SweepParts} Name
   * @param {Name} name
   * @returns {SweepParts[Name] | null}
   */
  get(name) {
    return this.#read(name);
  }

  /**
   * @template {keyof JobParts} Kind
   * @param {Kind} kind
   * @param {number} job
   * @param {string} [x] for curves, of which an exported page has a part against each metric
   * @returns {JobParts[Kind] | null}
   */
  of(kind, job, x) {
    const slot = this.get("followed")?.slots[job];
    const part = (x && this.#read(`${kind}/${slot}@${x}`)) || this.#read(`${kind}/${slot}`);
    return part?.job === job ? part : null;
  }

  /** @returns {Map<number, Row>} */
  rows() {
    const found = new Map();
    for (const name of ROW_PARTS) {
      /** @type {Chunk | null} */
      const chunk = this.#read(name);
      if (!chunk) continue;
      const rows =
        this.#rows.get(chunk) ??
        chunk.rows.map((row) => ({
          ...row,
          cells: zipped(chunk.keys, row.cells),
          values: zipped(chunk.names, row.values),
        }));
      this.#rows.set(chunk, rows);
      for (const row of rows) found.set(row.job, row);
    }
    return found;
  }

  /** @type {(name: string) => any} */
  #read(name) {
    const text = this.#textOf(name);
    let known = this.#parsed.get(name);
    if (!known || known.text !== text) {
      known = { text, value: text ? JSON.parse(text) : null };
      this.#parsed.set(name, known);
    }
    return known.value;
  }
}

/** @type {<T>(names: string[], values: T[]) => Map<string, T>} */
export function zipped(names, values) {
  return new Map(names.map((name, at) => [name, values[at]]));
}

/**
 * A record's entry under a user's name, which may also be one that every object inherits.
 * @type {<T>(record: Record<string, T> | undefined, name: string) => T | undefined}
 */
export function entry(record, name) {
  return record && Object.hasOwn(record, name) ? record[name] : undefined;
}
