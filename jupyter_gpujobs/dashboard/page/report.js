// The exported page's entry point.

import { App } from "./app.js";
import { Parts } from "./parts.js";

const texts = JSON.parse(document.getElementById("parts")?.textContent ?? "{}");

export default new App(document.body, new Parts((name) => texts[name]), null);
