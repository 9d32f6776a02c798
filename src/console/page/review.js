// One review, and the decision on it. Live updates change only its clocks, its notice and whether
// its buttons work.

import { call, may } from "./api.js";
import { answerView, promptView } from "./content.js";
import { badge, button, empty, h, icon, show, toast } from "./dom.js";
import { agentOf, span, usd } from "./format.js";
import { dialog, input } from "./forms.js";
import { grantDialog } from "./grants.js";
import { visible } from "./hidden.js";
import { timeLeft } from "./queue.js";

/** A second click or key press that was meant for the last review must not decide this one. */
const SETTLING_MS = 400;

export class Review {
  /**
   * A copy of the prompt or the answer, while it is being edited.
   * @type {Prompt | Answer | null}
   */
  draft = null;
  /** @type {Job | null} */
  #job = null;
  #isSettled = false;
  #isBusy = false;
  /** @type {number | undefined} */
  #settling;
  #body = h("form.body", { onsubmit: (/** @type {Event} */ event) => event.preventDefault() });
  #notice = h("p.notice", { role: "status" });
  #waited = h("dd");
  #left = h("dd");
  #buttons = {
    deny: button("Deny", () => this.deny(), "danger", "D"),
    grant: button("Grant…", () => this.grant(), "plain", "G"),
    edit: button("Edit", () => this.toggleEdit(), "plain", "E"),
    allow: button("Allow", () => this.allow(), "primary", "A"),
  };

  /**
   * @param {Entry} entry
   * @param {{ onDecided: (entry: Entry, outcome: Outcome) => void, onBack: () => void }} listeners
   */
  constructor(entry, { onDecided, onBack }) {
    this.entry = entry;
    this.onDecided = onDecided;
    this.isAnswer = entry.stage === "answer";
    /**
     * @param {string} name
     * @param {HTMLElement} value
     */
    const fact = (name, value) => h("div", h("dt", name), value);
    const back = h(
      "button.back",
      { type: "button", "aria-label": "Back to the list", onclick: onBack },
      icon("back"),
    );
    const title = h("h2", entry.server, " ", h("bdi.muted", visible(entry.tool)));
    const facts = h(
      "dl.facts",
      fact("Agent", h("dd", agentOf(entry))),
      fact("Model", h("dd", entry.model)),
      fact(
        this.isAnswer ? "Cost" : "Cost at worst",
        h("dd", entry.maxCostUsd == null ? "not known" : usd(entry.maxCostUsd)),
      ),
      fact("Waited", this.#waited),
      fact("Time left", this.#left),
    );
    this.element = h(
      "section.review",
      { "aria-label": "Review" },
      h("header", h("div.line", back, title, badge(entry.stage, this.isAnswer ? "accent" : "plain")), facts),
      this.#body,
      may("approver") && h("footer", this.#notice, h("div.buttons", Object.values(this.#buttons))),
    );
  }

  /** @returns {Promise<unknown>} */
  async open() {
    this.#isSettled = false;
    clearTimeout(this.#settling);
    this.refresh();
    if (!may("approver")) {
      return show(
        this.#body,
        empty(
          "inbox",
          "The content is for approvers",
          "A viewer sees that a request waits, and not what it says.",
        ),
      );
    }
    if (!this.#job) {
      try {
        this.#job = await call("GET", `reviews/${this.entry.id}`);
        this.#draw();
      } catch (error) {
        return show(
          this.#body,
          h(
            "p.callout.bad",
            /** @type {Error} */ (error).message,
            " ",
            button("Try again", () => this.open(), "small"),
          ),
        );
      }
    }
    this.#settling = setTimeout(() => {
      this.#isSettled = true;
      this.refresh();
    }, SETTLING_MS);
  }

  refresh() {
    const { isWaiting, began } = this.entry;
    if (isWaiting) show(this.#waited, span(performance.now() - began));
    show(this.#left, isWaiting ? span(timeLeft(this.entry)) : "none");
    const notice =
      isWaiting || this.#isBusy ? "" : "No longer waiting: it was decided elsewhere, or it ended.";
    if (this.#notice.textContent !== notice) show(this.#notice, notice);
    for (const each of Object.values(this.#buttons)) each.disabled = !this.#canDecide;
    this.#buttons.edit.disabled &&= !this.draft;
    this.element.classList.toggle("gone", notice !== "");
  }

  allow() {
    if (this.#canDecide && this.#body.reportValidity()) this.#decide(this.#allowance).catch(this.#complain);
  }

  deny() {
    if (!this.#canDecide) return;
    dialog({
      title: `Deny this ${this.entry.stage}`,
      text: "The server is told your reason. The audit record does not keep it.",
      fields: input("Reason (optional)", "reason", { maxlength: 500 }),
      label: "Deny",
      kind: "danger",
      submit: ({ reason }) => this.#decide({ decision: "deny", reason }),
    });
  }

  /** This request is decided first, so that an edit of it counts. */
  grant() {
    if (!this.#canDecide || !this.#body.reportValidity()) return;
    grantDialog({ from: this.entry, first: () => this.entry.outcome || this.#decide(this.#allowance) });
  }

  toggleEdit() {
    if (!this.draft && !this.#canDecide) return;
    this.draft = this.draft ? null : structuredClone(this.#subject);
    this.#draw();
    const { edit, allow } = this.#buttons;
    /** @type {Text} */ (edit.firstChild).data = this.draft ? "Discard" : "Edit";
    // No single key throws an edit away.
    /** @type {HTMLElement} */ (edit.lastChild).hidden = Boolean(this.draft);
    /** @type {Text} */ (allow.firstChild).data = this.draft ? "Allow edit" : "Allow";
    [...this.#body.querySelectorAll("textarea")].at(-1)?.focus();
  }

  get #subject() {
    const job = /** @type {Required<Job>} */ (this.#job);
    return this.isAnswer ? job.answer : job.request;
  }

  get #canDecide() {
    return this.#isSettled && this.entry.isWaiting && !this.#isBusy;
  }

  /** @returns {DecisionBody} */
  get #allowance() {
    const isEdited = this.draft && JSON.stringify(this.draft) !== JSON.stringify(this.#subject);
    return { decision: "allow", [this.isAnswer ? "answer" : "request"]: isEdited ? this.draft : null };
  }

  /** @param {Error} error */
  #complain = (error) => toast(error.message, "bad");

  /** @param {DecisionBody} decision */
  async #decide(decision) {
    this.#isBusy = true;
    this.refresh();
    try {
      await call("POST", `reviews/${this.entry.id}`, decision);
      this.draft = null;
      this.onDecided(this.entry, decision.decision === "allow" ? "allowed" : "denied");
    } finally {
      this.#isBusy = false;
      this.refresh();
    }
  }

  #draw() {
    const { why, request } = /** @type {Job} */ (this.#job);
    const [subject, isEditing] = [this.draft ?? this.#subject, Boolean(this.draft)];
    const content = this.isAnswer
      ? h(
          "div.beside",
          h("div.stack.asked", promptView(request, false)),
          h("div.stack.answered", answerView(/** @type {Answer} */ (subject), isEditing)),
        )
      : h("div.stack", promptView(/** @type {Prompt} */ (subject), isEditing));
    show(this.#body, why && h("p.callout.warn", h("b", "Escalated: "), visible(why)), content);
  }
}
