// A line chart that can be hovered, clicked and zoomed.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Pixel} from "./hover.js"
 * @import {Line} from "./lines.js"
 * @import {Scale} from "./scales.js"
 *
 * @typedef {object} Series
 * @property {string} key
 * @property {number} job that a click opens
 * @property {Line} line
 * @property {() => Child} name
 * @property {string} [colour]
 * @property {boolean} [running]
 * @property {boolean} [replaced] by a later attempt
 * @property {number} [final] a mean's, from its jobs' final values
 * @property {boolean} [lacksSeed]
 *
 * @typedef {{px: number[], py: number[], d: string, band: string, key: string}} Shape
 * @typedef {{x: [number, number], y: [number, number] | null}} Zoom
 */
import { extent as extremes } from "d3-array";
import { area, line as path } from "d3-shape";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { distance, overlay, pixelOf } from "./hover.js";
import { entry } from "./parts.js";
import { button } from "./pieces.js";
import { isDrawable, scale } from "./scales.js";

const [LEFT, RIGHT, TOP, BOTTOM] = [54, 12, 14, 36];
const REACH = 24; // pixels

export class Chart {
  /** @type {Zoom | null} */
  zoom = null;
  fitsAll = false;
  /** @type {WeakMap<Line, Shape>} */
  #shapes = new WeakMap();
  /** @type {Pixel | null} */
  #dragFrom = null;
  #subject = "";

  /** @param {App} app */
  constructor(app) {
    this.app = app;
  }

  /**
   * The zoom, which ends when the axes change.
   * @type {(x: string, y: string, log: boolean) => Zoom | null}
   */
  zoomFor(x, y, log) {
    const subject = JSON.stringify([x, y, log]);
    if (subject !== this.#subject) [this.#subject, this.zoom] = [subject, null];
    return this.zoom;
  }

  /**
   * @param {Series[]} series
   * @param {{x: string, y: string, log: boolean, height: number, width: number}} how
   * @returns {{picture: Child, notes: Child}}
   */
  draw(series, { x: against, y: yName, log, height, width }) {
    const xName = against || "step";
    const xRange =
      this.zoom?.x ??
      extent(
        series.flatMap(({ line }) => extent(line.xs, false)),
        false,
      );
    const spans = series.map(({ line }) => heights(line, this.zoom ? xRange : null, log));
    const whole = extent(spans.flat(), log);
    const ceiling = entry(this.app.parts.get("ceilings") ?? {}, yName) ?? Infinity;
    const usual = extent(spans.filter(([, top]) => top <= ceiling).flat(), log);
    const showsAll = log || this.fitsAll || this.zoom || usual[0] > usual[1];
    /** @type {[number, number]} */
    const yRange = this.zoom?.y ?? (showsAll ? whole : [whole[0], usual[1]]);
    const isWhole = series.every(({ line }) => line.xs.every(Number.isInteger));
    const x = scale(xRange, [LEFT + 6, width - RIGHT - 6], { ticks: width / 80, whole: isWhole });
    const y = scale(yRange, [height - BOTTOM, TOP], {
      ticks: height / 42,
      log,
      widen: !this.zoom?.y,
    });
    const faint = Math.max(0.22, Math.min(0.55, 4 / Math.sqrt(series.length)));
    const layers = [
      series.filter((each) => !each.colour && !each.running),
      series.filter((each) => !each.colour && each.running),
      series.filter((each) => each.colour),
    ];
    const frame = { x: LEFT, y: 0, width: width - LEFT - RIGHT, height: height - BOTTOM };
    const marks = h(
      "svg",
      { ...frame, viewBox: Object.values(frame).join(" ") },
      layers.flat().map((each) => this.#marks(each, x, y)),
    );
    const picture = h(
      "div.gj-chart",
      {
        style: `--gj-faint-line:${faint.toFixed(2)}`,
        ...this.#handlers(series, x, y, [xName, yName]),
      },
      h(
        "svg",
        { width, height, role: "img", "aria-label": `${yName} against ${xName}` },
        axes(x, y, xName, width, height),
        marks,
      ),
      h("div.gj-overlay"),
    );
    const outside = this.zoom ? 0 : spans.filter(([, top]) => top > yRange[1]).length;
    /** @type {(label: string, changes: Partial<Chart>) => Child} */
    const link = (label, changes) => [
      button(label, () => this.app.set(/** @type {Chart} */ (this), changes), { class: "gj-link" }),
      " ",
    ];
    const hasGaps = series.some(({ line }) => !line.ys.every((value) => isDrawable(value, log)));
    const notes = [
      hasGaps && `× marks NaN or infinity${log ? ", and what is not above zero" : ""}. `,
      series.some((each) => each.replaced) && "Dashed lines are earlier attempts. ",
      outside > 0 && [
        `${plural(outside, "line")} out of the frame. `,
        link("Fit all", { fitsAll: true }),
      ],
      this.zoom ? link("Reset zoom", { zoom: null }) : "Drag to zoom. ",
    ];
    return { picture, notes };
  }

  /**
   * Bring some lines forward, as when the pointer is on their entry in a legend.
   * @type {(chart: Element | null | undefined, series: Series[]) => void}
   */
  emphasise(chart, series) {
    overlay(
      chart,
      series.map((each) => this.#outline(each)),
    );
  }

  /** @type {(series: Series) => Child} */
  #outline({ line, colour }) {
    return h("path.gj-hovered", {
      d: this.#shapes.get(line)?.d,
      style: colour && `stroke:${colour}`,
    });
  }

  /** @type {(series: Series, x: Scale, y: Scale) => Child} */
  #marks({ key, job, line, colour, running, replaced }, x, y) {
    if (this.#shapes.get(line)?.key !== x.key + y.key) this.#shapes.set(line, shapeOf(line, x, y));
    const { px, py, d, band } = /** @type {Shape} */ (this.#shapes.get(line));
    const crosses = px.filter((_, at) => Number.isNaN(py[at]) && !Number.isNaN(py[at - 1]));
    const kinds = [colour && "gj-coloured", running && "gj-live", replaced && "gj-replaced"];
    return h(
      "g.gj-series",
      {
        key,
        "data-job": job,
        class: kinds.filter(Boolean).join(" "),
        style: colour && `color:${colour}`,
      },
      colour && band && h("path.gj-band", { d: band }),
      h("path.gj-line", { d, class: !d.includes("L") && "gj-single" }),
      crosses.length > 0 &&
        h("path.gj-nan", {
          d: crosses.map((at) => `M${at - 4},${TOP / 2 - 4}l8,8m0,-8l-8,8`).join(""),
        }),
      running &&
        !replaced &&
        Number.isFinite(py.at(-1)) &&
        h("circle", { cx: px.at(-1), cy: py.at(-1), r: 3 }),
    );
  }

  /** @type {(series: Series[], pixel: Pixel) => {series: Series, at: number, pixel: Pixel} | null} */
  #nearest(series, pixel) {
    let [best, found] = [
      REACH ** 2,
      /** @type {{series: Series, at: number, pixel: Pixel} | null} */ (null),
    ];
    for (const each of series) {
      const { px = [], py = [] } = this.#shapes.get(each.line) ?? {};
      for (let at = 0; at < px.length; at++) {
        const next = Number.isNaN(py[at] + py[at + 1]) ? at : at + 1;
        const [y0, y1] = Number.isNaN(py[at]) ? [TOP / 2, TOP / 2] : [py[at], py[next]];
        const away = distance(pixel, px[at], y0, px[next], y1);
        if (away < best) {
          const isFirst =
            distance(pixel, px[at], y0, px[at], y0) <= distance(pixel, px[next], y1, px[next], y1);
          [best, found] = [
            away,
            {
              series: each,
              at: isFirst ? at : next,
              pixel: isFirst ? [px[at], y0] : [px[next], y1],
            },
          ];
        }
      }
    }
    return found;
  }

  /** @type {(series: Series[], x: Scale, y: Scale, names: [string, string]) => Record<string, (event: PointerEvent) => void>} */
  #handlers(series, x, y, names) {
    /** @type {(event: PointerEvent) => Element} */
    const chartOf = (event) => /** @type {Element} */ (event.currentTarget);
    return {
      onpointerdown: (event) => {
        this.#dragFrom = event.button ? null : pixelOf(event);
        chartOf(event).setPointerCapture(event.pointerId);
      },
      onpointerleave: (event) => overlay(chartOf(event), null),
      onpointermove: (event) => {
        const [pixel, from] = [pixelOf(event), this.#dragFrom];
        const box = from && dragged(from, pixel);
        const near = box ? null : this.#nearest(series, pixel);
        if (box) {
          const [[left, right], [top, bottom]] = [
            box.x,
            box.y ?? [0, chartOf(event).clientHeight - BOTTOM],
          ];
          overlay(
            chartOf(event),
            h("rect.gj-brush", { x: left, y: top, width: right - left, height: bottom - top }),
          );
        } else if (near) {
          const dot = h("circle", {
            cx: near.pixel[0],
            cy: near.pixel[1],
            r: 4,
            style: near.series.colour && `fill:${near.series.colour}`,
          });
          overlay(chartOf(event), [this.#outline(near.series), dot], {
            at: pixel,
            text: tooltip(near.series, near.at, names),
          });
        } else overlay(chartOf(event), null);
      },
      onpointerup: (event) => {
        const [pixel, from] = [pixelOf(event), this.#dragFrom];
        const box = from && dragged(from, pixel);
        const near = from && !box && this.#nearest(series, pixel);
        this.#dragFrom = null;
        overlay(chartOf(event), null);
        if (near) this.app.open(near.series.job);
        if (!box) return;
        this.zoom = {
          x: [x.value(box.x[0]), x.value(box.x[1])],
          y: box.y && [y.value(box.y[1]), y.value(box.y[0])],
        };
        this.app.redraw();
      },
    };
  }
}

/**
 * The box that a drag has marked, if it went far enough. A flat one zooms sideways alone.
 * @type {(from: Pixel, to: Pixel) => Zoom | null}
 */
function dragged([x0, y0], [x1, y1]) {
  if (Math.abs(x1 - x0) < 8) return null;
  return { x: extent([x0, x1], false), y: Math.abs(y1 - y0) < 16 ? null : extent([y0, y1], false) };
}

/** @type {(series: Series, at: number, names: [string, string]) => Child} */
function tooltip({ name, line, replaced }, at, [xName, yName]) {
  const std = line.stds?.[at];
  const value = Number.isFinite(line.ys[at]) ? number(line.ys[at], 6) : `${line.ys[at]}`;
  return [
    h("div", null, name(), replaced && h("i", null, " an earlier attempt")),
    h(
      "div",
      null,
      h("i", null, `${yName} `),
      h("b", null, value),
      !!std && ` ± ${number(std, 2)}`,
      h("i", null, ` at ${xName} `),
      number(line.xs[at], 6),
    ),
  ];
}

/** @type {(values: number[], isLog: boolean) => [number, number]} */
function extent(values, isLog) {
  const [low, high] = extremes(values, (value) => (isDrawable(value, isLog) ? value : null));
  return [low ?? Infinity, high ?? -Infinity];
}

/** @type {(line: Line, range: [number, number] | null, isLog: boolean) => [number, number]} */
function heights({ xs, ys, stds }, range, isLog) {
  /** @type {(values: number[]) => number[]} */
  const visible = (values) =>
    range ? values.filter((_, at) => range[0] <= xs[at] && xs[at] <= range[1]) : values;
  const edges =
    stds && !isLog ? [-1, 1].map((sign) => ys.map((y, at) => y + sign * (stds[at] || 0))) : [ys];
  return extent(
    edges.flatMap((edge) => extent(visible(edge), isLog)),
    isLog,
  );
}

/** @type {(line: Line, x: Scale, y: Scale) => Shape} */
function shapeOf({ xs, ys, stds }, x, y) {
  // Browsers draw nothing of a path that goes much further out.
  /** @type {(pixel: number) => number} */
  const tidy = (pixel) => Math.round(Math.max(-1e6, Math.min(1e6, pixel)) * 100) / 100;
  const [px, py] = [xs.map((value) => tidy(x.at(value))), ys.map((value) => tidy(y.at(value)))];
  const places = [...px.keys()];
  /** @type {(sign: number) => (at: number) => number} */
  const edge = (sign) => (at) => tidy(y.at(ys[at] + sign * (stds?.[at] ?? 0))) || 1e4;
  /** @type {(at: number) => number} */
  const across = (at) => px[at];
  const d = path(across, (at) => py[at]).defined((at) => !Number.isNaN(py[at]))(places) ?? "";
  const spread = area(across, edge(-1), edge(1));
  const band = (stds && spread.defined((at) => Number.isFinite(py[at] + stds[at]))(places)) ?? "";
  return { px, py, d, band, key: x.key + y.key };
}

/** @type {(x: Scale, y: Scale, title: string, width: number, height: number) => Child} */
function axes(x, y, title, width, height) {
  const floor = height - BOTTOM;
  return [
    x.ticks.map(([value, text]) =>
      h(
        "g.gj-x-tick",
        null,
        h("line", { x1: x.at(value), x2: x.at(value), y1: TOP, y2: floor }),
        h("text", { x: x.at(value), y: floor + 15 }, text),
      ),
    ),
    y.ticks.map(([value, text]) =>
      h(
        "g.gj-y-tick",
        null,
        h("line", { x1: LEFT, x2: width - RIGHT, y1: y.at(value), y2: y.at(value) }),
        h("text", { x: LEFT - 6, y: y.at(value) }, text),
      ),
    ),
    h("g.gj-x-tick", null, h("text", { x: (LEFT + width) / 2, y: height - 4 }, title)),
  ];
}
