// One view of a sweep: what its user has chosen, and the panels that draw it.

/**
 * @import {Child} from "./dom.js"
 * @import {Link} from "./link.js"
 * @import {Columns, Order, Parts, Row, PageState} from "./parts.js"
 * @typedef {{tools: Child, body: Child}} Tab
 */
import { render } from "preact";
import { cards } from "./cards.js";
import { Compare } from "./compare.js";
import { Curves } from "./curves.js";
import { h } from "./dom.js";
import { Failures } from "./failures.js";
import { header } from "./header.js";
import { JobView } from "./job.js";
import { JobTable } from "./job_table.js";
import { leader } from "./leader.js";
import { button, empty } from "./pieces.js";
import { SettingTable } from "./setting_table.js";

/** @type {Columns} */
const NO_COLUMNS = {
  keys: [],
  seeds: [],
  names: [],
  reported: [],
  metric: "",
  modes: {},
  mixed: false,
};

export class App {
  tab = "jobs";
  /** @type {Order | null} what the user has picked to judge by */
  objective = null;
  /** @type {{text: string, action: string, argument: unknown, applies: () => boolean} | null} */
  question = null;
  /** @type {JobView | null} */
  jobView = null;
  /** @type {Map<number, Row>} */
  rows = new Map();
  columns = NO_COLUMNS;
  /** The plain view, which is what the notebook saves, no longer gets the kernel's updates. */
  wantsPlain = false;
  savedIsBehind = false;
  width = 800;
  #frame = 0;
  #root = document.createElement("div");
  #observer = new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width && Math.floor(contentRect.width) !== this.width) {
      this.set(this, { width: Math.floor(contentRect.width) });
    }
  });

  /**
   * @param {HTMLElement} parent
   * @param {Parts} parts
   * @param {Link | null} link null in an exported page
   */
  constructor(parent, parts, link) {
    this.parts = parts;
    this.link = link;
    const pageState = link?.pulse.pageState ?? parts.get("exported")?.pageState;
    this.objective = pageState?.objective ?? null;
    this.failures = new Failures(this);
    this.jobs = new JobTable(this, pageState);
    this.settings = new SettingTable(this);
    this.curves = new Curves(this);
    this.compare = new Compare(this);
    this.#root.className = "gj";
    // Or JupyterLab would take what is typed into a filter for commands.
    this.#root.addEventListener("focusin", ({ target }) => {
      this.#root.toggleAttribute(
        "data-lm-suppress-shortcuts",
        target instanceof HTMLInputElement || target instanceof HTMLSelectElement,
      );
    });
    parent.append(this.#root);
    this.#observer.observe(this.#root);
    this.#draw();
  }

  get order() {
    return this.objective ?? this.parts.get("leaders")?.order ?? null;
  }

  /** Whether what we show is as the kernel last saw it, and may be long past. */
  get isStale() {
    return !this.link || this.link.isGone || this.link.isSilent;
  }

  /** What to say in place of something that the kernel has not sent. */
  get absence() {
    if (this.isStale) return "is not in this page";
    return this.link?.pulse.blocked ? "will load when the running cell ends" : "is loading";
  }

  /**
   * Change some of a panel's state, and draw.
   * @template {object} T
   * @param {T} owner
   * @param {Partial<T> | Partial<App>} changes
   */
  set(owner, changes) {
    Object.assign(owner, changes);
    this.redraw();
  }

  /** @param {number} job */
  open(job) {
    const jobView = this.jobView?.job === job ? this.jobView : new JobView(this, job);
    this.set(this, { tab: "job", jobView });
    requestAnimationFrame(() =>
      this.#root.querySelector(".gj-tabs")?.scrollIntoView({ block: "nearest" }),
    );
  }

  /**
   * Ask before an action, for as long as the question `applies`.
   * @type {(text: string, applies: () => boolean, action: string, argument?: unknown) => void}
   */
  ask(text, applies, action, argument) {
    this.set(this, { question: { text, action, argument, applies } });
    requestAnimationFrame(() =>
      this.#root.querySelector(".gj-question")?.scrollIntoView({ block: "nearest" }),
    );
  }

  redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  close() {
    cancelAnimationFrame(this.#frame);
    this.#observer.disconnect();
    render(null, this.#root);
  }

  #draw() {
    const head = this.parts.get("head");
    this.rows = this.parts.rows();
    this.columns = this.parts.get("columns") ?? NO_COLUMNS;
    this.#root.classList.toggle("gj-stale", !!this.link && this.isStale && !head?.done);
    if (!this.question?.applies()) this.question = null;
    const panels = head
      ? [
          header(this, head),
          leader(this, head),
          cards(this, head),
          this.failures.draw(),
          this.#tabs(),
        ]
      : [empty(`The sweep ${this.absence}.`)];
    render(panels, this.#root);
    this.link?.sendState(this.#pageState());
  }

  /** @returns {Child} */
  #tabs() {
    /** @type {[string, string, {draw(): Tab} | null][]} */
    const tabs = [
      ["jobs", "Jobs", this.jobs],
      ["settings", "Settings", this.columns.seeds.length ? this.settings : null],
      ["curves", "Curves", this.curves],
      ["compare", "Compare", this.columns.keys.length ? this.compare : null],
      ["job", `Job ${this.jobView?.job}`, this.jobView],
    ];
    const { tools, body } = (tabs.find(([tab]) => tab === this.tab)?.[2] ?? this.jobs).draw();
    const buttons = tabs.map(
      ([tab, label, panel]) =>
        panel &&
        button(label, () => this.set(this, { tab }), {
          role: "tab",
          "aria-selected": String(tab === this.tab),
        }),
    );
    const key = this.tab === "job" ? this.jobView?.job : this.tab;
    return [
      h(
        "div.gj-tabs",
        null,
        h("div", { role: "tablist" }, buttons),
        h("div.gj-tools", { key }, tools),
      ),
      h("div.gj-panel", { key, role: "tabpanel" }, body),
    ];
  }

  /** @returns {PageState} */
  #pageState() {
    const { jobView, tab, objective } = this;
    const { metric, x } = this.curves;
    return {
      tab,
      job: jobView?.job ?? null,
      before: jobView?.log.before ?? null,
      metric,
      x,
      zoom:
        (tab === "job" ? jobView : tab === "curves" ? this.curves : null)?.chart.zoom?.x ?? null,
      wants_plain: this.wantsPlain,
      objective,
      ...this.jobs.pageState(),
    };
  }
}
