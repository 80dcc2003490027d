// Describing elements, and changing the page only where a description has changed, so that
// selections, open menus and scroll positions survive an update. Text is never parsed as HTML.

/**
 * @typedef {{tag: string, props: Record<string, any>, children: Child[]}} Description
 * @typedef {Description | string | number | null | undefined | false | Children} Child
 * @typedef {Child[]} Children
 * @typedef {{node: Element | Text, last: Description | string}} Drawn
 */

const SVG = new Set(["svg", "g", "path", "line", "rect", "circle", "text"]);
const LIVE_PROPERTIES = ["value", "checked"];
/** @type {WeakMap<Element, Map<string, Drawn>>} */
const drawnIn = new WeakMap();

/**
 * Describe an element.
 * @param {string} selector a tag and its classes, such as `div.gj-card`
 * @param {Record<string, any> | null} [props] attributes, `on...` handlers, and a `key` among its siblings
 * @param {Children} children
 * @returns {Description}
 */
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag, props: { ...props, class: names || null }, children };
}

/**
 * Make the element's children match the descriptions.
 * @param {Element} parent
 * @param {Children} children
 */
export function patch(parent, children) {
  const before = drawnIn.get(parent) ?? new Map();
  const wanted = new Map(keyed(children, ""));
  for (const [key, drawn] of before) {
    if (!wanted.has(key)) {
      drawn.node.remove();
      before.delete(key);
    }
  }
  let next = parent.firstChild;
  for (const [key, description] of wanted) {
    const drawn = before.get(key) ?? create(description);
    before.set(key, drawn);
    if (drawn.node === next) next = next?.nextSibling ?? null;
    else parent.insertBefore(drawn.node, next);
    update(drawn, description);
  }
  drawnIn.set(parent, before);
}

/**
 * A child without a key goes by its place, which a sibling that is left out does not shift.
 * @param {Children} children
 * @param {string} path
 * @returns {Generator<[string, Description | string]>}
 */
function* keyed(children, path) {
  for (const [place, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${place}.`);
    else if (typeof child === "string" || typeof child === "number") {
      yield [`${path}${place}`, String(child)];
    } else if (child) yield [`${path}${child.tag} ${child.props.key ?? `@${place}`}`, child];
  }
}

/** @type {(description: Description | string) => Drawn} */
function create(description) {
  if (typeof description === "string") return { node: new Text(), last: "" };
  const { tag } = description;
  const node = SVG.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  // A frame must be in its sandbox before it is on the page.
  if (tag === "iframe") node.setAttribute("sandbox", "");
  return { node, last: h(tag) };
}

/** @type {(drawn: Drawn, description: Description | string) => void} */
function update(drawn, description) {
  const { node, last } = drawn;
  if (last === description) return;
  drawn.last = description;
  if (typeof description === "string" || typeof last === "string" || node instanceof Text) {
    node.nodeValue = String(description);
    return;
  }
  const { props } = description;
  for (const name of Object.keys({ ...last.props, ...props })) {
    const value = props[name];
    if (value === last.props[name] || name === "key" || LIVE_PROPERTIES.includes(name)) continue;
    if (name.startsWith("on")) Reflect.set(node, name, value);
    else if (value === null || value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  if (description.children.length || last.children.length) patch(node, description.children);
  for (const name of LIVE_PROPERTIES) {
    if (name in props && Reflect.get(node, name) !== props[name])
      Reflect.set(node, name, props[name]);
  }
}
