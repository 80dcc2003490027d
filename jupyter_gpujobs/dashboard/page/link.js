// The page's link to the kernel: hearing from it, asking it, and noticing that it has gone.

/**
 * @import {PageState} from "./parts.js"
 *
 * @typedef {object} Model anywidget's
 * @property {(key: string) => any} get
 * @property {(key: string, value: unknown) => void} set
 * @property {(event: string, callback: (model: any) => void) => void} on
 * @property {(message: unknown) => void} send
 *
 * @typedef {object} Pulse What comes with every message.
 * @property {number} since It brings the parts that changed after this stamp,
 * @property {number} reached and up to this one.
 * @property {number} now by the kernel's clock
 * @property {string} answers the id of a message of ours
 * @property {boolean} live something is running
 * @property {boolean} more
 * @property {boolean} blocked a cell is running, so the kernel cannot hear us
 * @property {boolean} shed the kernel has dropped parts, and makes them again if asked
 * @property {string} error
 * @property {[id: string, edition: string]} plain the classes of the plain view
 * @property {PageState} pageState
 */

const QUIET = 3; // seconds; the kernel speaks at least every two
const SILENT = 10;
const ASK_AGAIN = 60;
const seconds = () => performance.now() / 1000;

export class Link {
  /** @type {Pulse} */
  pulse;
  heardAt = new Date();
  isGone = false;
  /** @type {unknown} the front end's own model, which only an event lets us reach */
  widget = null;
  #model;
  #have;
  #heard = seconds();
  #clockOffset = -Infinity;
  #asked = { id: "", at: 0 };
  #mustAsk;
  #lastSent = "";

  /**
   * @param {Model} model
   * @param {() => void} changed
   */
  constructor(model, changed) {
    this.#model = model;
    model.on("change:gj:probe", (widget) => {
      this.widget = widget;
      keepListening(widget);
    });
    model.set("gj:probe", Math.random());
    this.pulse = JSON.parse(model.get("gj:pulse"));
    this.#have = this.pulse.reached;
    this.#mustAsk = this.pulse.shed;
    this.#hear();
    model.on("change:gj:pulse", () => {
      this.#hear();
      changed();
    });
    for (const event of ["comm_live_update", "comm:close"]) {
      model.on(event, () => {
        this.isGone = true;
        changed();
      });
    }
  }

  get isSilent() {
    return !!this.#asked.id && seconds() - Math.max(this.#heard, this.#asked.at) > SILENT;
  }

  /** Why the kernel could not act on a click now, if it could not. */
  get obstacle() {
    if (this.isGone || this.isSilent) return "The kernel does not answer.";
    return this.pulse.blocked ? "A cell is running." : "";
  }

  /** Ask for news if none comes, since Colab drops what nobody asked for, or if some was lost. */
  poll() {
    const { live, more, answers } = this.pulse;
    const isOverdue = (live || more) && seconds() - this.#heard > (answers ? 0.9 : QUIET);
    const isWaiting = this.#asked.id && seconds() - this.#asked.at < ASK_AGAIN;
    if ((isOverdue || this.#mustAsk) && !isWaiting && !this.isGone) this.#send({});
  }

  /** @param {PageState} pageState */
  sendState(pageState) {
    const text = JSON.stringify(pageState);
    const known = this.#lastSent || JSON.stringify({ ...pageState, ...this.pulse.pageState });
    if (text === known) this.#lastSent = text;
    else if (!this.pulse.blocked && !this.isGone) {
      this.#lastSent = text;
      this.#send({ pageState });
    }
  }

  /**
   * @param {string} action
   * @param {unknown} [argument]
   */
  act(action, argument) {
    // With its time, so that the kernel can drop it if a cell has started in between.
    if (!this.obstacle) this.#send({ action, argument, at: seconds() + this.#clockOffset });
  }

  #hear() {
    this.pulse = JSON.parse(this.#model.get("gj:pulse"));
    const { since, reached, now, answers } = this.pulse;
    [this.#heard, this.heardAt, this.isGone] = [seconds(), new Date(), false];
    this.#clockOffset = Math.max(this.#clockOffset, now - seconds());
    if (answers === this.#asked.id) this.#asked = { id: "", at: 0 };
    if (since <= this.#have) this.#have = Math.max(this.#have, reached);
    else this.#mustAsk = true;
  }

  /** @param {object} message */
  #send(message) {
    const id = Math.random().toString(36).slice(2);
    this.#asked = { id, at: this.isSilent ? seconds() - SILENT : seconds() };
    this.#mustAsk = false;
    try {
      this.#model.send({ ...message, id, have: this.#have });
    } catch {
      this.isGone = true; // as after a shutdown, of which no event tells
    }
  }
}

/**
 * anywidget drops a model's messages for good if its script took over two seconds to load, as on a
 * busy page. So hand them to the class beneath anywidget's.
 * @param {any} widget
 */
function keepListening(widget) {
  const beneath = widget && Object.getPrototypeOf(Object.getPrototypeOf(widget));
  if (beneath?._handle_comm_msg) widget.comm?.on_msg(beneath._handle_comm_msg.bind(widget));
}
