// The inbox: the queue beside one review. It follows the console for as long as the page is open.

import { call } from "./api.js";
import { empty, h, show, toast } from "./dom.js";
import { count } from "./format.js";
import { Queue } from "./queue.js";
import { Review } from "./review.js";

/** Between polls, so that a burst of changes costs one update. */
const BREATH_MS = 250;
const RETRY_MS = 1000;
const isNarrow = matchMedia("(max-width: 860px)");
const canHover = matchMedia("(hover: hover)");

export class Inbox {
  /** @type {Queue} */
  #queue = new Queue((entry) => this.#open(entry));
  /** @type {Entry | null | undefined} */
  #current = null;
  /**
   * The id that a link asked for, until the first list has come.
   * @type {string | null | undefined}
   */
  #wanted = null;
  #isLoaded = false;
  #pane = h("div.pane");
  #total = h("span.muted");
  #search = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    oninput: () => this.#filter(),
  });
  #nothing = empty(
    "inbox",
    "Nothing is waiting",
    "When a server asks for a model and needs a person's word, it appears here at once.",
  );
  element = h(
    "div.inbox",
    h("div.queue", h("header", h("h1", "Inbox"), this.#total, this.#search), this.#queue.element),
    this.#pane,
  );

  /** @type {Partial<Record<string, () => unknown>>} */
  keys = {
    j: () => this.#step(1),
    k: () => this.#step(-1),
    a: () => this.#current?.review?.allow(),
    d: () => this.#current?.review?.deny(),
    e: () => this.#current?.review?.draft || this.#current?.review?.toggleEdit(),
    g: () => this.#current?.review?.grant(),
    "/": () => this.#search.focus(),
  };

  /**
   * `onNews` gets the number that wait, or null when the console cannot be reached.
   * @param {(waiting: number | null) => void} onNews
   */
  async follow(onNews) {
    setInterval(() => this.#tick(), 1000);
    for (let cursor = ""; ;) {
      const news = await call("GET", "inbox", { cursor }).catch(() => null);
      cursor = news?.nextCursor ?? "";
      if (news) this.#update(news);
      onNews(news && news.waiting.length);
      await new Promise((resume) => setTimeout(resume, news && !news.isComplete ? BREATH_MS : RETRY_MS));
    }
  }

  /** @param {string} [id] */
  enter(id) {
    this.#wanted = id;
    if (this.#isLoaded) this.#choose();
  }

  /** @param {News} news */
  #update(news) {
    this.#queue.update(news);
    this.#isLoaded = true;
    this.#current?.review?.refresh();
    this.#choose();
  }

  /** Never takes away the review that is open, whatever has become of it. */
  #choose() {
    const wanted = this.#queue.entries.get(this.#wanted ?? "");
    if (this.#wanted && !wanted) toast("That request is no longer waiting.", "bad");
    this.#wanted = null;
    if (wanted) this.#open(wanted);
    else if (!this.#current) this.#open(isNarrow.matches ? null : this.#queue.listed[0]);
    this.#count();
  }

  /** @param {Entry | null | undefined} entry */
  #open(entry) {
    if (entry && entry === this.#current) return;
    const last = this.#current;
    last?.row.removeAttribute("aria-current");
    if (last && !last.review?.draft) last.review = null;
    this.#current = entry;
    this.element.classList.toggle("reading", Boolean(entry));
    if (!entry) return this.#nothing.isConnected || show(this.#pane, this.#nothing);
    entry.row.setAttribute("aria-current", "true");
    entry.review ??= new Review(entry, {
      onDecided: (...how) => this.#decided(...how),
      onBack: () => this.#back(),
    });
    show(this.#pane, entry.review.element);
    entry.review.open();
  }

  /**
   * @param {Entry} entry
   * @param {Outcome} outcome
   */
  #decided(entry, outcome) {
    const next = this.#neighbour(1) ?? this.#neighbour(-1);
    entry.outcome = outcome;
    this.#queue.mark(entry, false);
    toast(`The ${entry.stage} was ${outcome}.`);
    if (entry === this.#current) this.#open(next);
    this.#sweep(this.#isHovered);
  }

  #back() {
    this.#open(null);
    this.#sweep(false);
  }

  /** @param {number} step */
  #neighbour(step) {
    const entries = [...this.#queue.entries.values()];
    const ordered = step > 0 ? entries : entries.reverse();
    return ordered
      .slice(ordered.indexOf(/** @type {Entry} */ (this.#current)) + 1)
      .find((entry) => entry.isWaiting && !entry.row.hidden);
  }

  /** @param {number} step */
  #step(step) {
    const next = this.#neighbour(step);
    if (!next) return;
    this.#open(next);
    next.row.scrollIntoView({ block: "nearest" });
  }

  #filter() {
    this.#queue.filter(this.#search.value);
    this.#choose();
  }

  get #isHovered() {
    return canHover.matches && this.#queue.element.matches(":hover");
  }

  #tick() {
    // A finger gives no warning, so there the list closes up only when it has nothing to aim at.
    const mayBeTouched =
      !canHover.matches && this.#queue.element.offsetParent && this.#queue.listed.length > 0;
    this.#sweep(this.#isHovered || mayBeTouched);
    this.#queue.tick();
    this.#current?.review?.refresh();
  }

  /** @param {boolean | null} isAimedAt */
  #sweep(isAimedAt) {
    this.#queue.sweep((entry) => entry === this.#current || entry.review?.draft, isAimedAt);
    this.#count();
  }

  #count() {
    const [listed, waiting] = [this.#queue.listed.length, this.#queue.waiting.length];
    show(
      this.#total,
      waiting > 0 && (listed < waiting ? `${count(listed)} of ${count(waiting)}` : count(waiting)),
    );
    this.element.classList.toggle("idle", this.#isLoaded && this.#queue.entries.size === 0);
    this.#nothing.hidden = !this.#isLoaded || waiting > 0;
  }
}
