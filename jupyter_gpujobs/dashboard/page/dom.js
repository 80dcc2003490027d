// Describing elements for Preact. Text is never parsed as HTML.

/**
 * @typedef {import("preact").VNode<any>} Description
 * @typedef {import("preact").ComponentChildren} Child
 */
import { createElement } from "preact";

/**
 * Describe an element. An attribute that is false is left out.
 * @param {string} selector a tag and its classes, such as `div.gj-card`
 * @param {Record<string, any> | null} [props] attributes, `on...` handlers, and a `key` among its siblings
 * @param {Child[]} children
 * @returns {Description}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const given = Object.entries(props ?? {}).filter(
    ([name, value]) => value !== false || name === "checked",
  );
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return createElement(tag, { ...Object.fromEntries(given), class: names || null }, ...children);
}
