// A job's log: the lines that have come so far, and a way to ask for those between and before.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {LogLine} from "./parts.js"
 */
import { h } from "./dom.js";
import { button } from "./pieces.js";

const KEPT = 3000; // lines, beyond those that the user has asked for

export class Log {
  /** @type {number | null} the offset above which more lines are wanted */
  before = null;
  #room = KEPT;
  #isAtEnd = true;
  /** @type {{start: number, end: number, text: string, drawn: Child}[]} */
  #lines = [];
  #merged = new WeakSet();

  /**
   * @param {App} app
   * @param {number} job
   */
  constructor(app, job) {
    this.app = app;
    this.job = job;
  }

  /** @type {(traceback: string) => Child} */
  draw(traceback) {
    const { app, job } = this;
    const [tail, earlier] = [app.parts.of("log", job), app.parts.of("earlier", job)];
    if (tail) this.#merge(tail.lines, Infinity);
    if (earlier && this.before !== null) this.#merge(earlier.lines, earlier.lines.at(-1)?.[1] ?? 0);
    this.#lines = this.#lines.slice(-(this.#isAtEnd ? this.#room : 5 * this.#room));
    const rows = traceback.split("\n").length;
    const ending = this.#lines.slice(-rows).map(({ text }) => text);
    const isShownAbove = traceback && ending.join("\n") === traceback;
    const lines = (isShownAbove ? this.#lines.slice(0, -rows) : this.#lines).flatMap(
      ({ start, drawn }, at) =>
        start > (this.#lines[at - 1]?.end ?? 0) ? [this.#gap(start, at > 0), drawn] : [drawn],
    );
    /** @param {{target: Element}} event */
    const onscroll = ({ target }) => {
      this.#isAtEnd = target.scrollTop > -4;
    };
    if (isShownAbove && !lines.length) return null;
    const nothing = h("p.gj-gap", null, tail ? "Nothing printed." : `The log ${app.absence}.`);
    return h("div.gj-log", { onscroll }, h("div", null, lines.length ? lines : nothing));
  }

  /**
   * Put these lines in place of whatever we have between their start and `end`.
   * @type {(lines: LogLine[], end: number) => void}
   */
  #merge(lines, end) {
    if (this.#merged.has(lines) || !lines.length) return;
    this.#merged.add(lines);
    const [[first]] = lines;
    const fresh = lines.map(([start, end, text]) => ({
      start,
      end,
      text,
      drawn: h("pre", { key: start }, text || "\n"),
    }));
    const above = this.#lines.filter((line) => line.start < first && line.end <= first);
    this.#lines = [...above, ...fresh, ...this.#lines.filter((line) => line.start >= end)];
  }

  /** @type {(offset: number, isInside: boolean) => Child} */
  #gap(offset, isInside) {
    const { app } = this;
    const load = () => {
      this.#room += 1000;
      app.set(/** @type {Log} */ (this), { before: offset });
    };
    let content = /** @type {Child} */ (
      button(isInside ? "Load the lines left out here" : "Load earlier lines", load, {
        class: "gj-link",
      })
    );
    if (this.before === offset) content = `This part ${app.absence}.`;
    if (app.isStale) content = `${isInside ? "More" : "Earlier"} lines are in job.log.`;
    return h("p.gj-gap", { key: `gap ${offset}` }, content);
  }
}
