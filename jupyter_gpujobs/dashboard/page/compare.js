// The tab with parallel coordinates: an axis for each config key, and then one for the objective.

/**
 * @import {App, Tab} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Pixel} from "./hover.js"
 * @import {Cell} from "./parts.js"
 * @typedef {{job: number, cells: Map<string, Cell | null>, value: number, name: string, isPartial?: boolean}} Item
 * @typedef {{id: string, title: string, at: (item: Item) => number, ticks: [pixel: number, text: string][], key: string}} Axis
 * @typedef {{item: Item, ys: number[], d: string}} Path
 */
import { h } from "./dom.js";
import { count, number, numeric, plural, shorten } from "./format.js";
import { distance, overlay, pixelOf } from "./hover.js";
import { zipped } from "./parts.js";
import { button, checkbox, config, empty, note } from "./pieces.js";
import { scale, shade } from "./scales.js";

const [HEIGHT, TOP, FLOOR, MARGIN] = [340, 36, 324, 70];
const FEW = 8; // values, up to which each has its own place on an axis
const MOST_AXES = 12;

export class Compare {
  grouped = true;
  /** @type {Map<string, {range: [number, number], scale: string}>} in pixels, by axis */
  brushes = new Map();
  /** @type {{axis: number, y: number} | null} */
  #drag = null;

  /** @param {App} app */
  constructor(app) {
    this.app = app;
  }

  /** @returns {Tab} */
  draw() {
    const { app } = this;
    const { order } = app;
    const { keys, seeds } = app.columns;
    const isGrouped = this.grouped && seeds.length > 0;
    const regroup = (/** @type {boolean} */ grouped) =>
      app.set(/** @type {Compare} */ (this), { grouped });
    const tools =
      seeds.length > 0 && checkbox(`Mean over ${seeds.join(" and ")}`, isGrouped, regroup);
    if (!order)
      return { tools, body: empty("Choose what to judge by, above, to compare the configs.") };
    const all = isGrouped ? this.#settings(order[0]) : this.#jobs(order[0]);
    const items = all.filter(({ value }) => Number.isFinite(value));
    if (!items.length)
      return {
        tools,
        body: [empty(`No finished job has a number for ${order[0]}.`), app.jobs.filterNote()],
      };
    const varying = keys.filter((key) => !isGrouped || !seeds.includes(key));
    const axes = [
      ...varying.slice(0, MOST_AXES).map((key) => keyAxis(key, items)),
      numberAxis("", order[0], items, (item) => item.value),
    ];
    const gap = (app.width - 2 * MARGIN) / Math.max(1, axes.length - 1);
    const xs = axes.map((_, at) => MARGIN + at * gap);
    // The best are drawn last, and so on top.
    items.sort((a, b) => (order[1] === "max" ? a.value - b.value : b.value - a.value));
    const paths = items.map((item) => pathOf(item, axes, xs));
    const ranges = axes.map(({ id, key }) =>
      this.brushes.get(id)?.scale === key ? this.brushes.get(id)?.range : null,
    );
    const chosen = new Set(
      paths.filter(({ ys }) =>
        ranges.every((range, at) => !range || (range[0] <= ys[at] && ys[at] <= range[1])),
      ),
    );
    const lines = paths.map((path, at) =>
      h("path.gj-thread", {
        key: path.item.job,
        "data-job": path.item.job,
        d: path.d,
        class: !chosen.has(path) && "gj-dimmed",
        "stroke-dasharray": path.item.isPartial && "5 4",
        stroke: shade(1 - at / Math.max(1, paths.length - 1)),
      }),
    );
    const picture = h(
      "div.gj-chart",
      this.#handlers([...chosen], axes, xs, isGrouped ? seeds : []),
      h(
        "svg",
        {
          width: app.width,
          height: HEIGHT,
          role: "img",
          "aria-label": `Configs against ${order[0]}`,
        },
        lines,
        axes.map((axis, at) => drawAxis(axis, xs[at], gap, ranges[at], at === axes.length - 1)),
      ),
      h("div.gj-overlay"),
    );
    const total = isGrouped
      ? app.parts.get("settings")?.total
      : app.parts.get("head")?.counts.find(([kind]) => kind === "done")?.[1];
    const what = isGrouped ? "setting" : "finished job";
    const clear = button(
      "Clear",
      () => app.set(/** @type {Compare} */ (this), { brushes: new Map() }),
      { class: "gj-link" },
    );
    const words = note(
      items.length === total
        ? `${plural(total, what)}. `
        : `${count(items.length)} of ${plural(total ?? 0, what)}: those in the table that have a finite ${order[0]}. `,
      `From amber, the worst, to violet, the ${order[1] === "max" ? "highest" : "lowest"}. `,
      items.some((item) => item.isPartial) && "Dashed: a seed is missing. ",
      varying.length > MOST_AXES && `The first ${MOST_AXES} of ${varying.length} keys. `,
      ranges.some(Boolean)
        ? [`${count(chosen.size)} selected. `, clear]
        : "Drag along an axis to select.",
    );
    return { tools, body: [picture, app.jobs.filterNote(), words] };
  }

  /** @type {(name: string) => Item[]} */
  #jobs(name) {
    const { jobs } = this.app;
    const done = jobs.matching(jobs.sent()).filter(({ status }) => status === "done");
    return done.map(({ job, cells, values }) => ({
      job,
      cells,
      value: numeric(values.get(name)),
      name: `#${job}`,
    }));
  }

  /** @type {(name: string) => Item[]} */
  #settings(name) {
    const { keys = [], names = [], rows = [] } = this.app.parts.get("settings") ?? {};
    const { jobs } = this.app;
    const passing = new Set(jobs.matching(jobs.sent()).map((row) => row.setting));
    const chosen = rows.filter(({ setting }) => !jobs.isFiltered || passing.has(setting));
    return chosen.map(({ jobs, cells, values, size }) => {
      const [mean, , n] = values[names.indexOf(name)] ?? [];
      return {
        job: jobs[0],
        cells: zipped(keys, cells),
        value: numeric(mean),
        name: `n=${n} of ${size}`,
        isPartial: n !== size,
      };
    });
  }

  /** @type {(paths: Path[], axes: Axis[], xs: number[], seeds: string[]) => Record<string, (event: PointerEvent) => void>} */
  #handlers(paths, axes, xs, seeds) {
    /** @type {(event: PointerEvent) => Element} */
    const chartOf = (event) => /** @type {Element} */ (event.currentTarget);
    /** @type {(event: PointerEvent) => [number, number] | null} */
    const rangeOf = (event) => {
      const [from, to] = [this.#drag?.y ?? NaN, pixelOf(event)[1]];
      return Math.abs(to - from) > 4 ? [Math.min(from, to), Math.max(from, to)] : null;
    };
    return {
      onpointerdown: (event) => {
        const [x, y] = pixelOf(event);
        const axis = xs.findIndex((each) => Math.abs(each - x) < 14);
        this.#drag = axis < 0 ? null : { axis, y };
        chartOf(event).setPointerCapture(event.pointerId);
      },
      onpointerleave: (event) => overlay(chartOf(event), null),
      onpointermove: (event) => {
        const [range, at] = [rangeOf(event), pixelOf(event)];
        const near = nearest(paths, xs, at);
        if (range && this.#drag) return overlay(chartOf(event), brush(xs[this.#drag.axis], range));
        if (!near) return overlay(chartOf(event), null);
        const { name, cells, value } = near.item;
        const text = [
          h("div", null, h("b", null, name), " ", config(cells, seeds)),
          h("div", null, h("i", null, `${axes.at(-1)?.title} `), h("b", null, number(value, 6))),
        ];
        overlay(chartOf(event), h("path.gj-hovered", { d: near.d }), { at, text });
      },
      onpointerup: (event) => {
        const [range, axis, near] = [
          rangeOf(event),
          axes[this.#drag?.axis ?? -1],
          nearest(paths, xs, pixelOf(event)),
        ];
        this.#drag = null;
        overlay(chartOf(event), null);
        if (range) this.brushes.set(axis.id, { range, scale: axis.key });
        else if (!(axis && this.brushes.delete(axis.id)) && near) this.app.open(near.item.job);
        this.app.redraw();
      },
    };
  }
}

/** @type {(key: string, items: Item[]) => Axis} */
function keyAxis(key, items) {
  /** @type {(item: Item) => Cell} */
  const cellOf = (item) => item.cells.get(key) ?? ["(absent)"];
  const values = new Map(items.map((item) => [cellOf(item)[0], numeric(cellOf(item)[1])]));
  if (values.size > FEW && [...values.values()].every(Number.isFinite)) {
    return numberAxis(`key:${key}`, key, items, (item) => numeric(cellOf(item)[1]));
  }
  const labels = [...values]
    .sort(
      ([a, x], [b, y]) =>
        Number(Number.isNaN(y)) - Number(Number.isNaN(x)) || x - y || a.localeCompare(b),
    )
    .map(([label]) => label);
  const places = new Map(
    labels.map((label, at) => [
      label,
      FLOOR - (FLOOR - TOP) * (labels.length > 1 ? at / (labels.length - 1) : 0.5),
    ]),
  );
  const shown = [...places].filter((_, at) => at % Math.ceil(labels.length / 20) === 0);
  return {
    id: `key:${key}`,
    title: key,
    at: (item) => places.get(cellOf(item)[0]) ?? FLOOR,
    ticks: shown.map(([label, y]) => [y, label]),
    key: `${labels}`,
  };
}

/** @type {(id: string, title: string, items: Item[], of: (item: Item) => number) => Axis} */
function numberAxis(id, title, items, of) {
  const [low, high] = [Math.min(...items.map(of)), Math.max(...items.map(of))];
  const { at, ticks, key } = scale([low, high], [FLOOR, TOP], {
    ticks: 8,
    log: low > 0 && high > 50 * low,
    widen: true,
  });
  return {
    id,
    title,
    at: (item) => at(of(item)),
    ticks: ticks.map(([value, text]) => [at(value), text]),
    key: title + key,
  };
}

/** @type {(item: Item, axes: Axis[], xs: number[]) => Path} */
function pathOf(item, axes, xs) {
  const ys = axes.map((axis) => Math.round(axis.at(item) * 10) / 10);
  const bends = ys
    .slice(1)
    .map(
      (y, at) =>
        `C${(2 * xs[at] + xs[at + 1]) / 3},${ys[at]} ${(xs[at] + 2 * xs[at + 1]) / 3},${y} ${xs[at + 1]},${y}`,
    );
  return { item, ys, d: `M${xs[0]},${ys[0]}h0${bends.join("")}` };
}

/** @type {(paths: Path[], xs: number[], pixel: Pixel) => Path | null} */
function nearest(paths, xs, pixel) {
  const at = Math.max(
    0,
    Math.min(
      xs.length - 2,
      xs.findLastIndex((x) => x <= pixel[0]),
    ),
  );
  const next = Math.min(at + 1, xs.length - 1);
  const t = Math.max(0, Math.min(1, (pixel[0] - xs[at]) / (xs[next] - xs[at]) || 0));
  let [best, found] = [12 ** 2, /** @type {Path | null} */ (null)];
  for (const path of paths) {
    const [x, y] = [
      xs[at] + t * (xs[next] - xs[at]),
      path.ys[at] + t * t * (3 - 2 * t) * (path.ys[next] - path.ys[at]),
    ];
    const away = distance(pixel, x, y, x, y);
    if (away <= best) [best, found] = [away, path];
  }
  return found;
}

/** @type {(x: number, range: [number, number]) => Child} */
const brush = (x, [top, bottom]) =>
  h("rect.gj-brush", { x: x - 8, y: top, width: 16, height: bottom - top });

/** @type {(axis: Axis, x: number, gap: number, range: [number, number] | null | undefined, isLast: boolean) => Child} */
function drawAxis({ id, title, ticks }, x, gap, range, isLast) {
  const room = Math.min(28, Math.floor(gap / 7));
  const edge = x === MARGIN ? 9 : room;
  const side = isLast || (x === MARGIN && ticks.some(([, text]) => text.length > edge)) ? 1 : -1;
  return h(
    "g.gj-axis",
    { key: id },
    h("line", { x1: x, x2: x, y1: TOP, y2: FLOOR }),
    h(
      "text.gj-axis-title",
      { x, y: 16 },
      shorten(title, x === MARGIN || isLast ? Math.min(room, 19) : room),
    ),
    ticks.map(([y, text]) =>
      h(
        "text",
        { x: x + 6 * side, y, "text-anchor": side < 0 ? "end" : "start" },
        shorten(text, room),
      ),
    ),
    range && brush(x, range),
  );
}
