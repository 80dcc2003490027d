// What lies over a chart: the line under the pointer, its tooltip, and a dragged box.
// It is drawn apart from the rest, so that moving the pointer does not redraw 300 curves.

/**
 * @import {Child} from "./dom.js"
 * @typedef {[x: number, y: number]} Pixel
 */
import { render } from "preact";
import { h } from "./dom.js";

/** @type {(event: MouseEvent) => Pixel} */
export function pixelOf(event) {
  const box = /** @type {Element} */ (event.currentTarget).getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

/**
 * @param {Element | null | undefined} chart
 * @param {Child} marks
 * @param {{at: Pixel, text: Child}} [tip]
 */
export function overlay(chart, marks, tip) {
  const layer = chart?.querySelector(".gj-overlay");
  if (!layer) return;
  const [x, y] = tip?.at ?? [0, 0];
  const { clientWidth: width, clientHeight: height } = layer;
  const across = x < width / 2 ? `left:${x + 14}px` : `right:${width - x + 14}px`;
  const down = y < height / 2 ? `top:${y + 10}px` : `bottom:${height - y + 10}px`;
  const words = tip && h("div.gj-tip", { role: "tooltip", style: `${across};${down}` }, tip.text);
  render([h("svg", null, marks), words], layer);
}

/**
 * The square of the distance from a pixel to the segment between two others.
 * @type {(pixel: Pixel, x0: number, y0: number, x1: number, y1: number) => number}
 */
export function distance([x, y], x0, y0, x1, y1) {
  const [dx, dy] = [x1 - x0, y1 - y0];
  const share = Math.max(
    0,
    Math.min(1, ((x - x0) * dx + (y - y0) * dy) / (dx * dx + dy * dy) || 0),
  );
  return (x - x0 - share * dx) ** 2 + (y - y0 - share * dy) ** 2;
}
