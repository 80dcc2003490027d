// The top of the dashboard: how far the sweep is, what holds it up, and its buttons.

/**
 * @import {App} from "./app.js"
 * @import {Child} from "./dom.js"
 * @import {Counts, Head} from "./parts.js"
 */
import { h } from "./dom.js";
import { count, plural, roughly, span } from "./format.js";
import { bar, button, control, status } from "./pieces.js";

/** @type {(app: App, head: Head) => Child} */
export function header(app, head) {
  const name = head.name && h("span.gj-name", null, head.name);
  return h(
    "div.gj-header",
    null,
    h(
      "div.gj-tools",
      null,
      h("div.gj-grow", null, h("span.gj-title", null, head.title), name),
      buttons(app, head),
    ),
    progress(app, head),
    question(app),
    h(
      "div.gj-notices",
      null,
      aboutThePage(app, head),
      otherSweeps(app, head),
      head.notices.map(([level, text]) => notice(level, text)),
    ),
  );
}

/** @type {(level: string, text: Child, action?: Child) => Child} */
const notice = (level, text, action) =>
  h(`div.gj-notice.gj-${level}`, null, h("p.gj-grow", null, text), action);

/** @type {(app: App, head: Head) => Child} */
function buttons(app, head) {
  /** @type {(action: string) => () => void} */
  const act = (action) => () => app.link?.act(action);
  const cancel = () =>
    app.ask(
      "Cancel every job that has not ended? Finished results are kept.",
      () => !app.parts.get("head")?.done,
      "cancel",
    );
  const isBlocked = app.link?.pulse.blocked && !app.isStale && (!head.done || head.canRetry);
  return [
    isBlocked && h("i.gj-blocked", null, "Off while a cell runs"),
    head.canRetry &&
      control(app, "Retry failed", act("retry_failed"), { title: "With the same code" }),
    !head.done && [
      // In one place, so that the button keeps the keyboard's focus as it changes.
      head.paused
        ? control(app, "Unpause", act("unpause"), { class: "gj-primary" })
        : control(app, "Pause", act("pause"), { title: "Start no more jobs" }),
      control(app, "Cancel", cancel, { class: "gj-cancel" }),
    ],
  ];
}

/** @type {(app: App) => Child} */
function question(app) {
  const asked = app.question;
  if (!asked) return null;
  const close = () => app.set(app, { question: null });
  const agree = () => {
    app.link?.act(asked.action, asked.argument);
    close();
  };
  const answers = [
    control(app, "Yes, cancel", agree, { class: "gj-danger" }),
    button("Keep running", close),
  ];
  return h(
    "div.gj-notice.gj-error.gj-question",
    { role: "alertdialog" },
    h("p.gj-grow", null, asked.text),
    answers,
  );
}

/** @type {(app: App, head: Head) => Child} */
function progress(app, head) {
  const total = head.counts.reduce((sum, [, amount]) => sum + amount, 0);
  /** @type {Counts} */
  const counts = head.counts.flatMap(([kind, amount]) =>
    kind === "running"
      ? [
          ["stopping", head.stopping],
          [kind, amount - head.stopping],
        ]
      : [[kind, amount]],
  );
  const unfinished = head.counts.filter(([kind]) => kind === "running" || kind === "queued");
  const ended = unfinished.reduce((rest, [, amount]) => rest - amount, total);
  const elapsed = h("b", null, span(head.elapsed));
  const left =
    head.left && !app.isStale ? [" · about ", h("b", null, roughly(head.left)), " left"] : null;
  const times = head.done
    ? [`${plural(total, "job")} in `, head.elapsedIsLowerBound && "at least ", elapsed]
    : [`${count(ended)} of ${count(total)} · `, elapsed, " elapsed", left];
  const legend = counts.map(
    ([kind, amount]) => amount > 0 && [status(kind, h("b", null, count(amount)), " "), " "],
  );
  return [
    bar(
      counts.map(([kind, amount]) => [kind, kind === "queued" ? 0 : amount / total]),
      "gj-overall",
    ),
    h(
      "div.gj-split",
      null,
      h(
        "div.gj-counts",
        null,
        app.isStale && !head.done && h("b", null, "When last seen: "),
        legend,
      ),
      h("div", null, times),
    ),
  ];
}

/**
 * Says when this page is not what it seems: a snapshot, cut off, or ahead of the saved notebook.
 * @type {(app: App, head: Head) => Child}
 */
function aboutThePage(app, head) {
  const { link } = app;
  if (!link) {
    const time = app.parts.get("exported")?.time;
    return (
      !head.done && notice("warning", `A snapshot from ${time}, when the sweep had not ended.`)
    );
  }
  const call = h("code", null, app.parts.get("kernel")?.attach);
  const since = link.heardAt.toLocaleTimeString();
  const cut = link.isGone
    ? `The kernel is gone. This is the sweep as of ${since}. To bring it back, run `
    : `The kernel has not answered since ${since}, so it is busy or gone. If it is gone, bring the sweep back with `;
  const behind =
    "Since the page was reloaded, the copy of this dashboard that the notebook saves is behind. For one that is not, run this in a new cell: ";
  return [
    app.isStale && notice("warning", [cut, call]),
    !app.isStale && app.savedIsBehind && notice("info", [behind, call]),
    link.pulse.error && notice("error", link.pulse.error),
  ];
}

/** @type {(app: App, head: Head) => Child} */
function otherSweeps(app, head) {
  if (app.isStale) return null;
  const earlier = app.parts.get("kernel")?.earlier ?? [];
  const folders = earlier.map((each) => each.folder);
  const them = earlier.length === 1 ? "its earlier run" : `its ${earlier.length} earlier runs`;
  const list = earlier.slice(0, 6).map((each) => [h("br"), h("i", null, each.words)]);
  const remain = () => !!app.parts.get("kernel")?.earlier.length;
  const cancelAll = () =>
    app.ask(`Cancel ${them}? Finished results are kept.`, remain, "cancel_others", folders);
  const { behind } = head;
  const other = behind && `${behind.name}${behind.origin ? ` of ${behind.origin}` : ""}`;
  const cancelOne = () =>
    app.ask(
      `Cancel the other sweep, ${other}? Its finished results are kept.`,
      () => app.parts.get("head")?.behind?.folder === behind?.folder,
      "cancel_others",
      [behind?.folder],
    );
  return [
    earlier.length > 0 &&
      notice(
        "warning",
        [`This cell has not finished ${them}.`, list],
        control(app, `Cancel ${them}`, cancelAll),
      ),
    behind &&
      !folders.includes(behind.folder) &&
      notice(
        "warning",
        `In the way: the sweep ${other}.`,
        control(app, "Cancel that sweep", cancelOne),
      ),
  ];
}
