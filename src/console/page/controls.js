// The stop switch, and each server's mode.

import { all, call, may, reaches, session } from "./api.js";
import { badge, button, h, heading, loader, table } from "./dom.js";
import { agentOf, moment, scopeOf, until } from "./format.js";
import { PERIODS, agentFields, dialog, input, nameInput, select } from "./forms.js";
import { visible } from "./hidden.js";

const MODES = {
  off: "off: refuse every request",
  approve: "approve: ask the approvers first",
  auto: "auto: answer with no approval",
};
/** @type {Record<Mode, Tone>} */
const TONES = { off: "plain", approve: "accent", auto: "good" };

const reason = () => input("Reason, for the audit record", "reason", { maxlength: 120 });

/** @param {Change} change */
const mayChange = (change) => may("admin") && reaches(change);

/** @param {Change} change */
const byline = (change) =>
  h(
    "div.muted",
    "by ",
    visible(change.by),
    `, ${moment(change.time)}`,
    change.reason && [": ", visible(change.reason)],
  );

/**
 * `onChange` is called after each change that this page makes.
 * @param {() => void} onChange
 */
export function controlsPage(onChange) {
  const place = h("div.stack");
  /**
   * @param {string} method
   * @param {string} path
   * @param {Scope} fixed
   * @returns {(values: Values) => Promise<void>}
   */
  const send =
    (method, path, fixed = {}) =>
    async (values) => {
      await call(method, path, { ...values, ...fixed });
      load();
      onChange();
    };

  const stop = () =>
    dialog({
      title: "Stop sampling",
      text: "Waiting and running requests end now. Leave the fields empty to stop everything.",
      fields: [
        agentFields(),
        nameInput("Server", "server"),
        select("For", "for", { "": "Until it is resumed", ...PERIODS }),
        reason(),
      ],
      label: "Stop",
      kind: "danger",
      submit: send("PUT", "stop"),
    });

  /** @param {Scope} scope */
  const resume = ({ namespace, agent, server, user }) =>
    dialog({
      title: `Resume ${scopeOf({ namespace, agent, server, user })}`,
      text: !namespace && !agent && !server && !user && "This lifts every other stop too.",
      fields: reason(),
      label: "Resume",
      submit: send("DELETE", "stop", { namespace, agent, server, user }),
    });

  /** @param {Server} server */
  const setMode = (server) =>
    dialog({
      title: `Mode of ${server.name}`,
      text: `This overrides the config file, which says ${server.configured}.`,
      fields: [
        select("Mode", "sampling", MODES, server.sampling),
        agentFields(),
        select("For", "for", { "": "Until it is cleared", ...PERIODS }),
        reason(),
      ],
      label: "Set the mode",
      submit: send("PUT", `mcp/servers/${server.name}`),
    });

  /** @param {Scope} scope */
  const clearMode = ({ namespace, agent, server }) =>
    dialog({
      title: `Clear this override of ${server}`,
      fields: reason(),
      label: "Clear",
      submit: send("DELETE", `mcp/servers/${server}`, { namespace, agent }),
    });

  /** @param {Stop} change */
  const stopLine = (change) =>
    h(
      "li.line",
      h("div", h("b", scopeOf(change)), change.until && `, ${until(change.until)} more`, byline(change)),
      mayChange(change) && button("Resume", () => resume(change)),
    );

  /** @param {Override} change */
  const override = (change) =>
    h(
      "div",
      `${change.sampling} for ${agentOf(change)}${change.until ? `, ${until(change.until)} more` : ""} `,
      mayChange(change) && change.server && button("Clear", () => clearMode(change), "link"),
      byline(change),
    );

  /** @param {Server} server */
  const serverRow = (server) => [
    h("b", server.name),
    badge(server.sampling, TONES[server.sampling]),
    server.sampling === "approve" && server.approvers.join(" → "),
    server.reviewers.join(" → "),
    server.models.join(", "),
    server.overrides.length > 0 && h("div", server.overrides.map(override)),
    may("admin") && button("Change", () => setMode(server), "small"),
  ];

  const load = loader(place, async () => {
    const [stops, servers] = await Promise.all([all("stop"), all("mcp/servers")]);
    const state = h(
      "div",
      h(
        "h2",
        stops.length
          ? `${stops.length === 1 ? "A stop is" : "Stops are"} in force`
          : `Nothing is stopped${session.user.namespaces ? " in your namespaces" : ""}`,
      ),
      h(
        "p.muted",
        "A stop ends what servers ask of models. Tool calls, and the agents' own model calls, go on.",
      ),
    );
    const columns = ["Server", "Mode", "Approvers", "Reviewers", "Models", "Overrides", "#"];
    return [
      h(
        `section.card.switch${stops.length ? ".stopped" : ""}`,
        h("div.line", state, may("admin") && button("Stop…", stop, "danger")),
        stops.length > 0 && h("ul", stops.map(stopLine)),
      ),
      h(
        "div.card",
        servers.length
          ? table(columns, servers.map(serverRow))
          : h("p.muted.inset", "The config file names no server."),
      ),
    ];
  });
  load();
  return h(
    "div.page",
    heading("Controls", "Changes reach every sidecar at once, and are kept in the audit record."),
    place,
  );
}
