// The entry point, for anywidget and for the exported page.

/** @import {Model} from "./link.js" */
import "./base.css";
import "./overview.css";
import "./panels.css";
import { App } from "./app.js";
import { Link } from "./link.js";
import { Parts } from "./parts.js";
import { savePlain } from "./saving.js";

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
    const data = app.parts.get("plain");
    const savedIsBehind = !!classes && !!data && !savePlain(link.widget, id, data);
    const wantsPlain = app.wantsPlain || behind.ticks > 2;
    if (savedIsBehind !== app.savedIsBehind || wantsPlain !== app.wantsPlain) {
      app.set(app, { savedIsBehind, wantsPlain });
    }
    if (app.isStale !== wasStale) app.redraw();
    wasStale = app.isStale;
  }, TICK);

  return () => {
    clearInterval(timer);
    app.close();
  };
}

const exported = document.querySelector(".gj-report > #parts");
if (exported) {
  const texts = JSON.parse(exported.textContent);
  new App(document.body, new Parts((name) => texts[name]), null);
}

export default { render };
