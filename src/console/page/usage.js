// Spending over time, and how full each budget is.

import { all } from "./api.js";
import { chart } from "./chart.js";
import { empty, h, heading, loader, table } from "./dom.js";
import { count, scopeOf, until, usd } from "./format.js";
import { select, valuesOf } from "./forms.js";
import { visible } from "./hidden.js";

const DAY_MS = 86_400_000;
const MAX_LINES = 100;
const GROUPS = { server: "Server", agent: "Agent", namespace: "Namespace", model: "Model" };
/** @type {Record<Measure, { label: string, of: (line: Totals) => number, format: typeof count }>} */
const MEASURES = {
  usd: { label: "Spend", of: (line) => line.costUsd, format: usd },
  tokens: { label: "Tokens", of: (line) => line.inputTokens + line.outputTokens, format: count },
  requests: { label: "Requests", of: (line) => line.answered + line.refused, format: count },
};

/** @param {Totals[]} lines */
function totals(lines) {
  /** @type {(keyof Totals)[]} */
  const keys = ["answered", "refused", "inputTokens", "outputTokens", "costUsd", "estimated", "unpriced"];
  const sums = keys.map((key) => [key, lines.reduce((sum, line) => sum + line[key], 0)]);
  return /** @type {Totals} */ (Object.fromEntries(sums));
}

/** @param {Totals} sum */
function tiles(sum) {
  /**
   * @param {string} name
   * @param {string} value
   * @param {string} note
   */
  const tile = (name, value, note = "") =>
    h("div.card", h("dt", name), h("dd", value), note > "" && h("dd.muted", note));
  return h(
    "dl.tiles",
    tile("Spend", usd(sum.costUsd), sum.unpriced ? `without ${count(sum.unpriced)} unpriced requests` : ""),
    tile(
      "Tokens",
      count(MEASURES.tokens.of(sum)),
      sum.estimated ? `estimated for ${count(sum.estimated)} requests` : "",
    ),
    tile("Answered", count(sum.answered)),
    tile("Refused", count(sum.refused)),
  );
}

/** @param {Budget} budget */
function budget({ name, scope, counting, measure, used, limit, resets }) {
  const counted = [scopeOf(scope), counting].filter(Boolean).join(", within ");
  const share = limit > 0 ? used / limit : 1;
  const amount =
    measure === "usd" ? `${usd(used)} of ${usd(limit)}` : `${count(used)} of ${count(limit)} ${measure}`;
  return h(
    "li",
    h(
      "span.line",
      h("span.clip", h("b", name), " ", h("span.muted", visible(counted))),
      h("b", `${Math.floor(share * 100)}%`),
    ),
    h(`progress.${share >= 1 ? "bad" : share >= 0.8 ? "warn" : "accent"}`, {
      value: share,
      "aria-label": name,
    }),
    h("span.line.muted", h("span.clip", amount), `resets in ${until(resets)}`),
  );
}

/** @param {Values} values */
async function report(values) {
  const { by, measure } = /** @type {{ by: Dimension, measure: Measure }} */ (values);
  const length = Number(values.length);
  const days = Array.from({ length }, (_, index) =>
    new Date(Date.now() - (length - 1 - index) * DAY_MS).toISOString().slice(0, 10),
  );
  const [lines, budgets] = await Promise.all([
    all("usage", { since: days[0], until: days.at(-1), by: `day,${by}` }),
    all("budgets"),
  ]);
  const { of, format, label } = MEASURES[measure];
  /** @param {UsageLine} line */
  const nameOf = (line) => line[by] || "none";
  const groups = [...Map.groupBy(lines, nameOf)]
    .map(([name, own]) => ({ name, ...totals(own) }))
    .sort((a, b) => of(b) - of(a));
  const points = lines.map((line) => ({ day: line.day, series: nameOf(line), value: of(line) }));
  /** @param {Totals & { name: string }} sum */
  const row = (sum) => [
    h("b", sum.name),
    ...[sum.answered, sum.refused, sum.inputTokens, sum.outputTokens].map(count),
    usd(sum.costUsd),
  ];
  /**
   * @param {string} title
   * @param {Child} content
   */
  const titled = (title, content) => h("section.card", h("h2", title), content);
  /** @param {unknown[]} items */
  const more = (items) =>
    items.length > MAX_LINES && h("p.muted.inset", `And ${count(items.length - MAX_LINES)} more.`);
  return [
    tiles(totals(lines)),
    lines.length
      ? titled(
          `${label} by day, in UTC`,
          chart({ days, names: groups.map(({ name }) => name), points, format }),
        )
      : h(
          "div.card",
          empty("usage", "No requests in this period", "Spending appears here as servers ask for models."),
        ),
    titled(
      "Budgets",
      budgets.length
        ? [h("ul.budgets", budgets.slice(0, MAX_LINES).map(budget)), more(budgets)]
        : h("p.muted.inset", "There is no budget to show. They are set in the config file."),
    ),
    lines.length > 0 &&
      h(
        "div.card",
        table(
          [GROUPS[by], "#Answered", "#Refused", "#Tokens in", "#Tokens out", "#Spend"],
          groups.slice(0, MAX_LINES).map(row),
        ),
        more(groups),
      ),
  ];
}

export function usagePage() {
  const place = h("div.stack");
  const load = loader(place, () => report(valuesOf(filters)));
  const measures = Object.fromEntries(Object.entries(MEASURES).map(([key, { label }]) => [key, label]));
  const filters = h(
    "form.filters",
    { onchange: load },
    select("Period", "length", { 7: "7 days", 30: "30 days", 90: "90 days" }, "30"),
    select("Chart", "measure", measures),
    select("By", "by", GROUPS),
  );
  load();
  return h(
    "div.page",
    heading("Usage", "What servers asked of models. The agents' own model calls are not counted.", filters),
    place,
  );
}
