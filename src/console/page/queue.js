// The list of waiting reviews. Arrivals join its end, and a review that has gone keeps its place
// while someone may be aiming at a row, so no row moves under the pointer.

import { badge, h, show } from "./dom.js";
import { agentOf, span } from "./format.js";
import { visible } from "./hidden.js";

const URGENT_MS = 15_000;
const MAX_GONE = 2000;

export const timeLeft = (entry) => entry.ends - performance.now();

export class Queue {
  /** By id, oldest first. */
  entries = new Map();
  element = h("ol.rows", { "aria-label": "Waiting requests" });
  #filter = "";
  #inView = new Set();
  #onOpen;
  #watcher = new IntersectionObserver((changes) => {
    for (const { target, isIntersecting } of changes)
      this.#inView[isIntersecting ? "add" : "delete"](target.entry);
    this.tick();
  });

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

  update({ items, waiting, isComplete }) {
    // Numbers belong to one process, and a complete list may come from another.
    if (isComplete) for (const entry of this.entries.values()) entry.number = null;
    for (const item of items) {
      const entry = this.entries.get(item.id) ?? this.#add(item);
      const now = performance.now();
      Object.assign(entry, { number: item.number, began: now - item.waitedMs, ends: now + item.timeoutMs });
    }
    const numbers = new Set(waiting);
    for (const entry of this.entries.values()) this.mark(entry, !entry.outcome && numbers.has(entry.number));
    this.tick();
  }

  mark(entry, isWaiting) {
    entry.isWaiting = isWaiting;
    entry.row.classList.toggle("gone", !isWaiting);
  }

  filter(text) {
    this.#filter = text.trim().toLowerCase();
    for (const entry of this.entries.values()) this.#applyFilter(entry);
  }

  /** Removes the reviews that have gone, but for those that `isKept`. */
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

  #add(item) {
    const entry = { ...item, clock: h("span.clock") };
    const marks = [
      item.escalated && badge("escalated", "warn"),
      item.stage === "answer" && badge("answer", "accent"),
    ];
    entry.row = h(
      "li",
      h(
        "button.row",
        { type: "button", tabindex: -1, onclick: () => this.#onOpen(entry) },
        h("span.line", h("span.clip", h("b", item.server), " ", h("bdi", visible(item.tool))), entry.clock),
        h("span.line", h("span.clip.muted", agentOf(item)), marks),
        h("span.clip.muted", { dir: "auto" }, visible(item.preview ?? "")),
      ),
    );
    entry.row.entry = entry;
    this.#applyFilter(entry);
    this.entries.set(item.id, entry);
    this.element.append(entry.row);
    this.#watcher.observe(entry.row);
    return entry;
  }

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
