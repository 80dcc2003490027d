// The tab for one job: its config and figures, its curve, its traceback, its log and its outputs.

/**
 * @import {App, Tab} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Row} from "./parts.js"
 */
import { Chart } from "./chart.js";
import { caveats, seriesOf } from "./curves.js";
import { h } from "./dom.js";
import { duration, full, number, roughly } from "./format.js";
import { askToCancel, isUnfinished } from "./job_table.js";
import { linesOf } from "./lines.js";
import { Log } from "./log.js";
import { control, empty, note, present, status } from "./pieces.js";
import { COLOURS } from "./scales.js";

export class JobView {
  /**
   * @param {App} app
   * @param {number} job
   */
  constructor(app, job) {
    this.app = app;
    this.job = job;
    this.log = new Log(app, job);
    this.chart = new Chart(app);
  }

  /** @returns {Tab} */
  draw() {
    const { app, job } = this;
    const [row, facts] = [app.rows.get(job), app.parts.of("facts", job)];
    if (!row) return { tools: null, body: empty(`Job ${job} ${app.absence}.`) };
    const details = [
      row.fraction !== undefined && `${Math.round(100 * row.fraction)}%`,
      row.device,
      duration(row.time),
      row.left && !app.isStale && `about ${roughly(row.left)} left`,
      ...(facts?.facts ?? []),
    ];
    const cancel =
      isUnfinished(row) &&
      control(app, "Cancel job", () => askToCancel(app, row), { class: "gj-cancel" });
    const config = facts?.config ?? present(row.cells).map(([key, cell]) => [key, full(cell)]);
    // The row has the values that say most, and for a running job it is the newer.
    const values = new Map(
      [...row.values].filter(([, value]) => value !== null && value !== undefined),
    );
    for (const [name, value] of facts?.values ?? []) values.set(name, values.get(name) ?? value);
    const body = [
      h(
        "div.gj-tools",
        null,
        h(
          "p.gj-grow",
          null,
          h("b", null, `Job ${job}`),
          " \u2002",
          status(row.status),
          " \u2002",
          h("i", null, details.filter(Boolean).join(" · ")),
        ),
        cancel,
      ),
      facts?.reason && h("p", null, facts.reason),
      facts?.traceback && h("pre.gj-traceback", null, facts.traceback),
      h(
        "div.gj-facts",
        null,
        list(
          "gj-config",
          config.map(([key, text]) => [
            key,
            h("span", { class: row.cells.has(key) && "gj-varies" }, text),
          ]),
        ),
        list(
          "gj-values",
          [...values].map(([name, value]) => [
            name,
            h("span", { title: `${value}` }, typeof value === "string" ? value : number(value, 6)),
          ]),
        ),
      ),
      !facts && note(`The rest of its config ${app.absence}.`),
      this.#curve(row),
      row.status !== "queued" || facts ? this.log.draw(facts?.traceback ?? "") : null,
      this.#outputs(),
    ];
    return { tools: app.columns.reported.length > 0 && app.curves.axisMenus(), body };
  }

  /** @type {(row: Row) => Child} */
  #curve(row) {
    const { app } = this;
    const { shownMetric: y, x, log } = app.curves;
    const zoom = this.chart.zoomFor(x, y, log)?.x;
    const lines = y ? linesOf(app.parts, row.job, { metric: y, x, zoom }) : null;
    if (!lines?.line.xs.length)
      return (
        y &&
        row.status !== "queued" &&
        note(lines === undefined ? `Its curve ${app.absence}.` : `It has no curve of ${y}.`)
      );
    const series = seriesOf(row, lines).map((each) => ({ ...each, colour: COLOURS[0] }));
    const { picture, notes } = this.chart.draw(series, {
      x,
      y,
      log,
      height: 190,
      width: app.width,
    });
    return [picture, note(h("b", null, y), ". ", caveats([lines]), notes)];
  }

  /** @returns {Child} */
  #outputs() {
    const part = this.app.parts.of("outputs", this.job);
    const shown = part?.outputs.map(({ image, page, height, text }) => {
      if (image) return h("img", { src: image, alt: "A figure from the job" });
      return page
        ? h("iframe", { sandbox: "", srcdoc: page, height, title: "An output of the job" })
        : h("pre", null, text);
    });
    return h(
      "div.gj-outputs",
      null,
      part?.cut && h("p.gj-gap", null, "More outputs are in job.outputs."),
      shown,
    );
  }
}

/** @type {(kind: string, pairs: [string, Child][]) => Child} */
function list(kind, pairs) {
  const items = pairs.map(([name, value]) =>
    h("p", { key: name }, h("i", null, name), " ", value, " "),
  );
  return items.length > 0 && h(`div.${kind}`, null, items);
}
