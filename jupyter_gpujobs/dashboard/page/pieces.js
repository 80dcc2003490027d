// Small pieces that several panels use.

/**
 * @import {App} from "./app.js"
 * @import {Child, Description} from "./dom.js"
 * @import {Cell} from "./parts.js"
 */
import { h } from "./dom.js";
import { full, shorten, words } from "./format.js";

/** @type {(value: string, ...before: Child[]) => Description} */
export const status = (value, ...before) =>
  h(`span.gj-status.gj-${value}`, null, ...before, words(value));

/** @type {(...text: Child[]) => Description} */
export const note = (...text) => h("p.gj-note", null, ...text);

/** @type {(...text: Child[]) => Description} */
export const empty = (...text) => h("p.gj-empty", null, ...text);

/**
 * A stacked bar.
 * @param {[kind: string, share: number][]} parts
 * @param {string} [kind]
 */
export function bar(parts, kind = "") {
  const filled = parts.map(
    ([name, share]) =>
      share > 0 &&
      h(`b.gj-${name}`, { key: name, style: `width:${(100 * Math.min(1, share)).toFixed(1)}%` }),
  );
  return h("div.gj-bar", { class: kind }, filled);
}

/**
 * What tells a job apart, with the full values on hover.
 * @param {Map<string, Cell | null>} cells
 * @param {string[]} [without]
 */
export function config(cells, without = []) {
  return present(cells, without)
    .slice(0, 8)
    .map(([key, cell]) => [
      h(
        "span.gj-pair",
        { title: `${key}=${full(cell)}` },
        h("i", null, `${shorten(key, 30)}=`),
        cell[0],
      ),
      " ",
    ]);
}

/** @type {(cells: Map<string, Cell | null>, without?: string[]) => [string, Cell][]} */
export function present(cells, without = []) {
  return [...cells].flatMap(([key, cell]) => (cell && !without.includes(key) ? [[key, cell]] : []));
}

/** @type {(label: Child, onclick: () => void, props?: Record<string, unknown>) => Description} */
export const button = (label, onclick, props = {}) =>
  h("button", { type: "button", onclick, ...props }, label);

/**
 * A button that needs the kernel. It is off while the kernel could not act at once.
 * @type {(app: App, label: string, onclick: () => void, props?: Record<string, unknown>) => Child}
 */
export function control(app, label, onclick, props = {}) {
  const off = app.link?.obstacle;
  return (
    app.link && button(label, onclick, { ...props, disabled: !!off, title: off || props.title })
  );
}

/**
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {string} value
 * @param {(value: string) => void} choose
 * @param {Record<string, unknown>} [props]
 */
export function select(label, options, value, choose, props = {}) {
  /** @param {{target: HTMLSelectElement}} event */
  const onchange = ({ target }) => choose(target.value);
  const items = options.map(([each, text]) =>
    h("option", { key: each, value: each }, shorten(text, 60)),
  );
  return h("select", { "aria-label": label, value, onchange, ...props }, items);
}

/** @type {typeof select} */
export const menu = (label, ...rest) =>
  h("label", null, h("i", null, label), select(label, ...rest));

/** @type {(names: string[]) => [string, string][]} */
export const optionsOf = (names) => names.map((name) => [name, name]);

/** @type {(label: string, checked: boolean, set: (checked: boolean) => void) => Description} */
export function checkbox(label, checked, set) {
  return h(
    "label",
    null,
    h("input", { type: "checkbox", checked, onchange: () => set(!checked) }),
    label,
  );
}

/**
 * The props that make an element open a job, by mouse or keyboard.
 * @type {(app: App, job: number) => Record<string, unknown>}
 */
export function opens(app, job) {
  /** @param {KeyboardEvent} event */
  const onkeydown = (event) => {
    if (event.key === "Enter" && event.target === event.currentTarget) app.open(job);
  };
  return { tabindex: 0, "data-job": job, onclick: () => app.open(job), onkeydown };
}
