// The tab with a curve for each job, or for each setting.

/**
 * @import {App, Tab} from "./app.js"
 * @import {Series} from "./chart.js"
 * @import {Child} from "./dom.js"
 * @import {Lines, Subject} from "./lines.js"
 * @import {Row} from "./parts.js"
 */
import { Chart } from "./chart.js";
import { h } from "./dom.js";
import { count, numeric, plural, words } from "./format.js";
import { colourByKey, colourTheBest, legend } from "./legend.js";
import { linesOf } from "./lines.js";
import { entry } from "./parts.js";
import { checkbox, config, empty, menu, note, optionsOf } from "./pieces.js";

const NO_REPORTS =
  "No curves yet. A job adds a point by printing its loss, or with report(loss=x).";

/**
 * A job's line, and then what its earlier attempts drew.
 * @type {(row: Row, lines: Lines) => Series[]}
 */
export function seriesOf({ job, cells, status }, { line, replaced }) {
  const name = () => [
    h("b", null, `#${job}`),
    " ",
    config(cells),
    status !== "done" && h("i", null, words(status)),
  ];
  return [
    { key: `${job}`, job, name, line, running: status === "running" },
    ...replaced.map((old, at) => ({ key: `${job}.${at}`, job, name, line: old, replaced: true })),
  ];
}

/** @type {(lines: Lines[]) => Child} */
export const caveats = (lines) => [
  lines.some((each) => each.partial) &&
    h("b", null, "Still reading: some lines are not whole yet. "),
  lines.some((each) => each.restarted) &&
    h(
      "b",
      null,
      "A retry counted its steps from the start. If it took up a checkpoint, pass step= to report, or draw against an epoch. ",
    ),
  lines.some((each) => each.thinned) && "Long lines are thinned, keeping their extremes. ",
];

export class Curves {
  metric = "";
  x = "";
  log = false;
  grouped = false;
  colourBy = "";

  /** @param {App} app */
  constructor(app) {
    this.app = app;
    this.chart = new Chart(app);
  }

  get shownMetric() {
    return this.metric || this.app.columns.metric;
  }

  /** @returns {Child} the menus that a job's own chart shares */
  axisMenus() {
    const options = optionsOf(this.app.columns.reported);
    return [
      menu("Metric", options, this.shownMetric, (metric) => this.#set({ metric })),
      menu("Against", [["", "step"], ...options], this.x, (x) => this.#set({ x })),
      checkbox("Log scale", this.log, (log) => this.#set({ log })),
    ];
  }

  /** @returns {Tab} */
  draw() {
    const { app, shownMetric: metric } = this;
    const { keys, seeds, modes } = app.columns;
    if (!metric) return { tools: null, body: empty(NO_REPORTS) };
    const { slots = {}, started = 0 } = app.parts.get("followed") ?? {};
    const rows = app.jobs.matching(
      Object.keys(slots).flatMap((job) => app.rows.get(Number(job)) ?? []),
    );
    const subject = { metric, x: this.x, zoom: this.chart.zoomFor(this.x, metric, this.log)?.x };
    const all = rows.map((row) => ({ row, lines: linesOf(app.parts, row.job, subject) }));
    const found = all.flatMap(({ row, lines }) => (lines?.line.xs.length ? [{ row, lines }] : []));
    const isGrouped = this.grouped && seeds.length > 0;
    const singles = found
      .filter(({ row }) => !isGrouped || row.status === "running")
      .flatMap(({ row, lines }) => seriesOf(row, lines));
    const main = isGrouped ? this.#means(rows, subject) : singles.filter((each) => !each.replaced);
    const series = isGrouped ? [...main, ...singles] : singles;
    const choices = keys.filter((key) => !isGrouped || !seeds.includes(key));
    const by = choices.includes(this.colourBy) ? this.colourBy : "";
    const mode = (app.order?.[0] === metric ? app.order[1] : entry(modes, metric)) ?? "min";
    const { entries, words } = by ? colourByKey(app, series, by) : colourTheBest(main, mode);
    const { picture, notes } = this.chart.draw(series, {
      x: this.x,
      y: metric,
      log: this.log,
      height: 320,
      width: app.width,
    });
    const missing = all.filter(({ lines }) => lines === undefined).length;
    const options = h(
      "div.gj-tools.gj-options",
      null,
      seeds.length > 0 &&
        checkbox(`Mean over ${seeds.join(" and ")}`, isGrouped, (grouped) =>
          this.#set({ grouped }),
        ),
      choices.length > 0 &&
        menu("Colour by", [["", "best"], ...optionsOf(choices)], by, (colourBy) =>
          this.#set({ colourBy }),
        ),
    );
    const nothing =
      rows.length && !missing && !(isGrouped && found.some(({ row }) => row.status === "done"))
        ? `No ${isGrouped ? "finished " : ""}job has such a curve.`
        : `The chart ${app.absence}.`;
    const body = [
      options,
      series.length
        ? [picture, legend(app, this.chart, entries)]
        : empty(
            app.parts.get("followed") && !rows.length
              ? "None of the jobs whose curves are here passes the filters."
              : nothing,
          ),
      app.jobs.filterNote(),
      started > Object.keys(slots).length &&
        note(
          `Curves are sent for the running, the best and the latest of ${count(started)} jobs. Open any other to see its own; plot() draws all.`,
        ),
      series.length > 0 &&
        note(
          missing > 0 &&
            h("b", null, `The line of ${plural(missing, "more job")} ${app.absence}. `),
          isGrouped &&
            "Mean ± standard deviation of all the finished seeds, as far as all of them go. ",
          words,
          series.some((each) => each.running) && "Running jobs end in a dot. ",
          caveats(found.map(({ lines }) => lines)),
          notes,
        ),
    ];
    return { tools: this.axisMenus(), body };
  }

  /** @param {Partial<Curves>} changes */
  #set(changes) {
    this.app.set(/** @type {Curves} */ (this), changes);
  }

  /**
   * Those of the settings that have one of these jobs.
   * @type {(rows: Row[], subject: Subject) => Series[]}
   */
  #means(rows, subject) {
    const { app } = this;
    const wanted = new Set(rows.map((row) => row.setting));
    return Object.keys(app.parts.get("followed")?.slots ?? {}).flatMap((key) => {
      const row = app.rows.get(Number(key));
      const mean = row && wanted.has(row.setting) && linesOf(app.parts, row.job, subject, "mean ");
      if (!mean) return [];
      const name = () => [config(row.cells, app.columns.seeds), h("i", null, `n=${mean.n}`)];
      const { line, lacksSeed } = mean;
      const final = numeric(mean.final);
      return { key: `setting ${row.setting}`, job: row.job, name, line, final, lacksSeed };
    });
  }
}
