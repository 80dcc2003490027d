// What broke: failures of one kind together, and the first one's frames without a click.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Failure} from "./parts.js"
 */
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { button } from "./pieces.js";

const GROUPS = 4;

export class Failures {
  showsAll = false;
  /** @type {Set<number>} by first job, the groups that the user has opened or closed */
  toggled = new Set();

  /** @param {App} app */
  constructor(app) {
    this.app = app;
  }

  /** @returns {Child} */
  draw() {
    const part = this.app.parts.get("failures");
    if (!part?.groups.length) return null;
    const shown = this.showsAll ? part.groups : part.groups.slice(0, GROUPS);
    const hidden = part.groups.length - shown.length;
    const toggle = () =>
      this.app.set(this, /** @type {Partial<this>} */ ({ showsAll: !this.showsAll }));
    return h(
      "div.gj-failures",
      null,
      shown.map((group, at) => this.#group(group, (at === 0) !== this.toggled.has(group.jobs[0]))),
      part.groups.length > GROUPS &&
        h(
          "div",
          null,
          button(hidden ? `Show ${plural(hidden, "more kind")}` : "Show fewer", toggle, {
            class: "gj-link",
          }),
        ),
      !hidden &&
        part.others > 0 &&
        h("div", null, this.#toTable(`and ${plural(part.others, "job")} with other errors`)),
    );
  }

  /** @type {(group: Failure, isOpen: boolean) => Child} */
  #group(group, isOpen) {
    const [first] = group.jobs;
    const toggle = () => {
      if (!this.toggled.delete(first)) this.toggled.add(first);
      this.app.redraw();
    };
    const links = group.jobs.map((job) => [
      button(`${job}`, () => this.app.open(job), { class: "gj-link" }),
      " ",
    ]);
    const more = group.count - group.jobs.length;
    return h(
      "div.gj-failure",
      { key: first },
      h(
        "div.gj-tools",
        null,
        button("", toggle, {
          class: "gj-fold",
          "aria-expanded": String(isOpen),
          "aria-label": "Details",
        }),
        h(
          "p.gj-grow",
          null,
          h("b", null, `${plural(group.count, "job")}:`),
          ` ${group.reason}`,
          group.varies && h("i", null, " (the numbers differ)"),
        ),
        button(`Open job ${first}`, () => this.app.open(first)),
      ),
      isOpen && group.excerpt.length > 0 && h("pre.gj-excerpt", null, group.excerpt.join("\n")),
      isOpen &&
        group.count > 1 &&
        h(
          "p.gj-links",
          null,
          h("i", null, "Jobs "),
          links,
          more > 0 && this.#toTable(`and ${count(more)} more`),
        ),
    );
  }

  /** @type {(label: string) => Child} */
  #toTable(label) {
    const show = () => {
      this.app.jobs.show("failed");
      this.app.set(this.app, { tab: "jobs" });
    };
    return button(label, show, { class: "gj-link" });
  }
}
