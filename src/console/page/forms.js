// Fields, and the dialog that holds them.

import { session } from "./api.js";
import { button, h, show } from "./dom.js";

const NAME = "[A-Za-z0-9_\\-]+";

export const field = (label, control) => h("label.field", h("span", label), control);

export const input = (label, name, attributes = {}) =>
  field(label, h("input", { name, autocomplete: "off", ...attributes }));

export const nameInput = (label, name, attributes = {}) =>
  input(label, name, { pattern: NAME, placeholder: "any", autocapitalize: "off", ...attributes });

/** `choices` maps each value to its label. */
export function select(label, name, choices, chosen) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return field(label, h("select", { name }, Object.entries(choices).map(option)));
}

export const checkbox = (label, name, checked) =>
  h("label.check", h("input", { type: "checkbox", name, checked }), label);

/** A user who is confined to namespaces must choose one. */
export function agentFields({ namespace, agent } = {}) {
  const own = session.user.namespaces;
  const namespaces = own
    ? select("Namespace", "namespace", Object.fromEntries(own.map((name) => [name, name])), namespace)
    : nameInput("Namespace", "namespace", { value: namespace });
  return h("div.pair", namespaces, nameInput("Agent", "agent", { value: agent }));
}

export const PERIODS = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "8h": "8 hours",
  "1d": "1 day",
  "7d": "7 days",
};

export const valuesOf = (form) => Object.fromEntries(new FormData(form));

/** Stays open, and shows why, if `submit` fails. With no `submit` it only informs. */
export function dialog({ title, text, fields, label, kind = "primary", submit }) {
  const fault = h("p.fault", { role: "alert" });
  const confirm = submit && h(`button.${kind}`, label);
  const onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(valuesOf(event.target));
      box.close();
    } catch (error) {
      show(fault, error.message);
      confirm.disabled = false;
    }
  };
  const buttons = h(
    "div.buttons",
    button(submit ? "Cancel" : "Close", () => box.close()),
    confirm,
  );
  const form = h("form", { onsubmit }, h("h2", title), text && h("p", text), fields, fault, buttons);
  const box = h("dialog", { onclose: () => box.remove(), "aria-label": title }, form);
  document.body.append(box);
  box.showModal();
}
