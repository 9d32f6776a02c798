// The list of waiting reviews. Arrivals join its end, and a review that has gone keeps its place
// while someone may be aiming at a row, so no row moves under the pointer.

import { badge, h, show } from "./dom.js";
import { agentOf, span } from "./format.js";
import { visible } from "./hidden.js";

const URGENT_MS = 15_000;
const MAX_GONE = 2000;

/** @param {Entry} entry */
export const timeLeft = (entry) => entry.ends - performance.now();

export class Queue {
  /**
   * By id, oldest first.
   * @type {Map<string, Entry>}
   */
  entries = new Map();
  element = h("ol.rows", { "aria-label": "Waiting requests" });
  #filter = "";
  /** @type {Set<Entry>} */
  #inView = new Set();
  #onOpen;
  #watcher = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes)
      this.#inView[isIntersecting ? "add" : "delete"](/** @type {EntryRow} */ (target).entry);
    this.tick();
  });

  /** @param {(entry: Entry) => void} onOpen */
  constructor(onOpen) {
    this.#onOpen = onOpen;
  }

  get waiting() {
    return [...this.entries.values()].filter((entry) => entry.isWaiting);
  }

  /** Those that wait and pass the filter. */
  get listed() {
    return this.waiting.filter((entry) => !entry.row.hidden);
  }

  /** @param {News} news */
  update({ items, waiting, isComplete }) {
    // Numbers belong to one process, and a complete list may come from another.
    if (isComplete) for (const entry of this.entries.values()) entry.number = null;
    for (const item of items) {
      const entry = this.entries.get(item.id) ?? this.#add(item);
      const now = performance.now();
      Object.assign(entry, { number: item.number, began: now - item.waitedMs, ends: now + item.timeoutMs });
    }
    /** @type {Set<number | null>} */
    const numbers = new Set(waiting);
    for (const entry of this.entries.values()) this.mark(entry, !entry.outcome && numbers.has(entry.number));
    this.tick();
  }

  /**
   * @param {Entry} entry
   * @param {boolean} isWaiting
   */
  mark(entry, isWaiting) {
    entry.isWaiting = isWaiting;
    entry.row.classList.toggle("gone", !isWaiting);
  }

  /** @param {string} text */
  filter(text) {
    this.#filter = text.trim().toLowerCase();
    for (const entry of this.entries.values()) this.#applyFilter(entry);
  }

  /**
   * Removes the reviews that have gone, but for those that `isKept`.
   * @param {(entry: Entry) => unknown} isKept
   * @param {boolean | null} isAimedAt
   */
  sweep(isKept, isAimedAt) {
    const gone = [...this.entries.values()].filter((entry) => !entry.isWaiting && !isKept(entry));
    if (isAimedAt && gone.length < MAX_GONE) return;
    for (const entry of gone) {
      this.#watcher.unobserve(entry.row);
      this.#inView.delete(entry);
      this.entries.delete(entry.id);
      entry.row.remove();
    }
  }

  tick() {
    for (const entry of this.#inView) {
      show(entry.clock, entry.isWaiting ? `${span(timeLeft(entry))} left` : (entry.outcome ?? "ended"));
      entry.clock.classList.toggle("urgent", entry.isWaiting && timeLeft(entry) < URGENT_MS);
    }
  }

  /** @param {Summary} item */
  #add(item) {
    // `update` sets the rest.
    const entry = /** @type {Entry} */ ({ ...item, clock: h("span.clock") });
    const marks = [
      item.escalated && badge("escalated", "warn"),
      item.stage === "answer" && badge("answer", "accent"),
    ];
    const row = h(
      "li",
      h(
        "button.row",
        { type: "button", tabindex: -1, onclick: () => this.#onOpen(entry) },
        h("span.line", h("span.clip", h("b", item.server), " ", h("bdi", visible(item.tool))), entry.clock),
        h("span.line", h("span.clip.muted", agentOf(item)), marks),
        h("span.clip.muted", { dir: "auto" }, visible(item.preview ?? "")),
      ),
    );
    entry.row = Object.assign(row, { entry });
    this.#applyFilter(entry);
    this.entries.set(item.id, entry);
    this.element.append(entry.row);
    this.#watcher.observe(entry.row);
    return entry;
  }

  /** @param {Entry} entry */
  #applyFilter(entry) {
    const words = [
      agentOf(entry),
      entry.server,
      entry.tool,
      entry.stage,
      entry.escalated ? "escalated" : "",
      entry.preview,
    ];
    entry.row.hidden = !words.join(" ").toLowerCase().includes(this.#filter);
  }
}
