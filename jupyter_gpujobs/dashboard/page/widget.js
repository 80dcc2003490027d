// anywidget's entry point.

/** @import {Model} from "./link.js" */
import { App } from "./app.js";
import { Link } from "./link.js";
import { Parts } from "./parts.js";

const TICK = 500; // milliseconds

/** @param {{model: Model, el: HTMLElement}} view */
function render({ model, el }) {
  const link = new Link(model, () => app.redraw());
  const app = new App(el, new Parts((name) => model.get(`gj:${name}`)), link);
  const [id] = link.pulse.plain;
  const hiding = el.appendChild(document.createElement("style"));
  hiding.textContent = `.${id}, .jp-OutputArea-child:has(.${id}) { display: none; }`;

  let behind = { classes: "", ticks: 0 };
  let wasStale = false;
  const timer = setInterval(() => {
    link.poll();
    // A reloaded page forgets display ids, so the plain view, which is what gets saved, stands still.
    const plain = el.closest(".jp-OutputArea")?.querySelector(`.${id}`);
    const classes = plain && !plain.classList.contains(link.pulse.plain[1]) ? plain.className : "";
    behind = { classes, ticks: classes && classes === behind.classes ? behind.ticks + 1 : 0 };
    const [savedIsBehind, isStale] = [behind.ticks > 4, app.isStale];
    if (savedIsBehind !== app.savedIsBehind || isStale !== wasStale) app.redraw();
    [app.savedIsBehind, wasStale] = [savedIsBehind, isStale];
  }, TICK);

  return () => {
    clearInterval(timer);
    app.close();
  };
}

export default { render };
