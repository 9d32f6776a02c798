// The audit record, newest first.

import { call } from "./api.js";
import { badge, button, empty, h, heading, loader, table } from "./dom.js";
import { agentOf, count, moment, usd } from "./format.js";
import { dialog, input, nameInput, select, valuesOf } from "./forms.js";
import { visible } from "./hidden.js";

const PAGE = 50;
/** The keeper bounds its search for each page, so a rare match may take several. */
const MAX_SEARCHES = 10;
const PERIODS = { "": "All time", "1h": "Last hour", "24h": "Last day", "168h": "Last week" };
const OUTCOMES = { "": "Any", answered: "Answered", refused: "Refused" };
const VERDICTS = { allow: "allowed", deny: "denied", escalate: "escalated" };
/** @type {Partial<Record<Change["action"], [string, Tone]>>} */
const ACTIONS = {
  stop: ["stopped", "bad"],
  resume: ["resumed", "accent"],
  clear_mode: ["override cleared", "accent"],
  grant: ["granted", "accent"],
  revoke: ["grant revoked", "accent"],
  accept_store: ["store accepted", "warn"],
  restore_store: ["store restored", "accent"],
};

/** @param {Decided} decision */
function decided({ stage, approver, by, verdict, edited }) {
  const what = `${edited ? "edited and " : ""}${VERDICTS[verdict]}${stage === "answer" ? " the answer" : ""}`;
  return h("div", visible(by ?? approver), " ", h("span.muted", what));
}

/** @param {AuditRecord} record */
function details(record) {
  const open = () =>
    dialog({ title: "Audit record", fields: h("pre", visible(JSON.stringify(record, null, 2))) });
  return button(moment(record.time), open, "link");
}

/** @param {AuditRecord} record */
function row(record) {
  if (record.event === "settings.changed") {
    const changed = badge(`${record.changed.join(", ")} changed`, "accent");
    return [details(record), null, null, changed, h("div.muted", visible(record.file)), null, null, null];
  }
  if (record.event === "budget.warning") {
    const full = badge(`budget ${record.budget} at ${Math.floor((record.used / record.limit) * 100)}%`, "warn");
    return [details(record), agentOf(record), record.server, full, null, null, null, null];
  }
  const target = [
    h("b", record.server ?? "all servers"),
    record.tool && h("div.muted", visible(record.tool)),
    record.user && h("div.muted", "for ", visible(record.user)),
  ];
  const start = [details(record), agentOf(record), h("div", target)];
  if (record.event === "control.changed") {
    const action = badge(...(ACTIONS[record.action] ?? [`set to ${record.sampling}`, "accent"]));
    return [
      ...start,
      action,
      h("div", visible(record.by), record.reason && h("div.muted", visible(record.reason))),
      null,
      null,
      null,
    ];
  }
  const hasRun = record.inputTokens != null;
  const merged = record.count ? ` (${count(record.count)} requests)` : "";
  return [
    ...start,
    h(
      "div",
      record.reason ? badge(`refused: ${record.reason}${merged}`, "warn") : badge("answered", "good"),
      record.cause && h("div.muted", visible(record.cause)),
    ),
    record.decisions.length > 0 && h("div", record.decisions.map(decided)),
    record.model,
    hasRun && `${record.estimated ? "~" : ""}${count(record.inputTokens + record.outputTokens)}`,
    hasRun && usd(record.costUsd),
  ];
}

/**
 * @param {Values} values
 * @param {string | null | undefined} cursor
 */
async function search({ period, ...filters }, cursor) {
  const since = period && new Date(Date.now() - parseInt(period) * 3_600_000).toISOString();
  const records = [];
  for (let searches = 0; cursor != null && records.length < PAGE && searches < MAX_SEARCHES; searches++) {
    /** @type {Page<AuditRecord>} */
    const page = await call("GET", "audit", { ...filters, since, cursor, limit: PAGE - records.length });
    records.push(...page.items);
    cursor = page.nextCursor;
  }
  return { records, older: cursor };
}

export function auditPage() {
  const place = h("div.stack");
  /** Where each page up to this one begins. */
  let trail = [""];
  /** @param {string[]} to */
  const go = (to) => {
    trail = to;
    load().then(() => place.parentElement?.scrollTo(0, 0));
  };
  const load = loader(place, async () => {
    const { records, older } = await search(valuesOf(filters), trail.at(-1));
    const columns = ["Time", "Agent", "Server", "Outcome", "Decided by", "Model", "#Tokens", "#Cost"];
    const none = empty(
      "audit",
      older ? "No match so far" : "No record matches",
      "Each request and each change of the controls leaves one.",
    );
    return [
      h("div.card", records.length ? table(columns, records.map(row)) : none),
      h(
        "div.buttons",
        trail.length > 1 && button("Newer", () => go(trail.slice(0, -1))),
        older && button("Older", () => go([...trail, older])),
      ),
    ];
  });
  /** @type {HTMLFormElement} */
  const filters = h(
    "form.filters",
    { onchange: () => filters.reportValidity() && go([""]) },
    select("Period", "period", PERIODS),
    select("Outcome", "outcome", OUTCOMES),
    nameInput("Namespace", "namespace"),
    nameInput("Agent", "agent"),
    nameInput("Server", "server"),
    input("Tool", "tool", { placeholder: "any" }),
  );
  load();
  return h(
    "div.page",
    heading("Audit", "Who asked, who decided and what it cost. Prompts and answers are never kept."),
    filters,
    place,
  );
}
