// Standing grants: the list, and the dialog that makes one.

import { all, call, may, reaches } from "./api.js";
import { badge, button, empty, h, heading, loader, table, toast } from "./dom.js";
import { agentOf, moment, until } from "./format.js";
import { PERIODS, agentFields, checkbox, dialog, input, nameInput, select } from "./forms.js";
import { visible } from "./hidden.js";

/**
 * `from` is the request that it is made from, if any. `first` runs before, and `then` after.
 * @param {{ from?: Entry, first?: () => unknown, then?: () => void }} options
 */
export function grantDialog({ from, first, then }) {
  dialog({
    title: from ? "Allow this, and more like it" : "New grant",
    text: "Matching requests are allowed without asking. Escalated ones still come to the inbox, and budgets still apply.",
    fields: [
      agentFields(from),
      h(
        "div.pair",
        nameInput("Server", "server", { value: from?.server, required: true, placeholder: "" }),
        input("Tool", "tool", { value: from?.tool, placeholder: "any" }),
      ),
      select("For", "for", PERIODS, "1h"),
      checkbox("Also deliver their answers without review", "answers", from?.stage === "answer"),
    ],
    label: from ? "Allow and grant" : "Grant",
    submit: async (values) => {
      await first?.();
      await call("POST", "grants", { ...values, answers: "answers" in values });
      toast(`Granted for ${PERIODS[values.for]}.`);
      then?.();
    },
  });
}

export function grantsPage() {
  const list = h("div.card");
  /** @param {Grant} grant */
  const revoke = (grant) =>
    call("DELETE", `grants/${grant.id}`).then(load, (error) => toast(error.message, "bad"));
  /** @param {Grant} grant */
  const row = (grant) => [
    agentOf(grant),
    h("b", grant.server),
    grant.tool ? h("code", visible(grant.tool)) : h("span.muted", "any"),
    badge(grant.answers ? "prompts and answers" : "prompts"),
    h("span", { title: moment(grant.until) }, `in ${until(grant.until)}`),
    visible(grant.by),
    may("approver") && reaches(grant) && button("Revoke", () => revoke(grant), "small"),
  ];
  const load = loader(list, async () => {
    const grants = await all("grants");
    if (grants.length)
      return table(["Agent", "Server", "Tool", "Covers", "Ends", "Granted by", "#"], grants.map(row));
    return empty(
      "grants",
      "No grant is in force",
      "Make one from a request in the inbox, or here in advance.",
    );
  });
  load();
  const create = may("approver") && button("New grant", () => grantDialog({ then: load }), "primary");
  return h(
    "div.page",
    heading(
      "Grants",
      "Requests that are allowed for a while without asking. A grant never covers an escalated request.",
      create,
    ),
    list,
  );
}
