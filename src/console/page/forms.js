// Fields, and the dialog that holds them.

import { session } from "./api.js";
import { button, h, show } from "./dom.js";

const NAME = "[A-Za-z0-9_\\-]+";

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export const field = (label, control) => h("label.field", h("span", label), control);

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} attributes
 */
export const input = (label, name, attributes = {}) =>
  field(label, h("input", { name, autocomplete: "off", ...attributes }));

/**
 * @param {string} label
 * @param {string} name
 * @param {Attributes} attributes
 */
export const nameInput = (label, name, attributes = {}) =>
  input(label, name, { pattern: NAME, placeholder: "any", autocapitalize: "off", ...attributes });

/**
 * `choices` maps each value to its label.
 * @param {string} label
 * @param {string} name
 * @param {Record<string, string>} choices
 * @param {string} [chosen]
 */
export function select(label, name, choices, chosen) {
  /** @param {[string, string]} choice */
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return field(label, h("select", { name }, Object.entries(choices).map(option)));
}

/**
 * @param {string} label
 * @param {string} name
 * @param {boolean} checked
 */
export const checkbox = (label, name, checked) =>
  h("label.check", h("input", { type: "checkbox", name, checked }), label);

/**
 * A user who is confined to namespaces must choose one.
 * @param {Scope} scope
 */
export function agentFields({ namespace, agent } = {}) {
  const own = session.user.namespaces;
  const namespaces = own
    ? select("Namespace", "namespace", Object.fromEntries(own.map((name) => [name, name])), namespace)
    : nameInput("Namespace", "namespace", { value: namespace });
  return h("div.pair", namespaces, nameInput("Agent", "agent", { value: agent }));
}

/** @type {Record<string, string>} */
export const PERIODS = {
  "15m": "15 minutes",
  "1h": "1 hour",
  "8h": "8 hours",
  "1d": "1 day",
  "7d": "7 days",
};

/** @param {HTMLFormElement} form */
export const valuesOf = (form) => /** @type {Values} */ (Object.fromEntries(new FormData(form)));

/**
 * Stays open, and shows why, if `submit` fails. With no `submit` it only informs.
 * @param {DialogOptions} options
 */
export function dialog({ title, text, fields, label, kind = "primary", submit }) {
  const fault = h("p.fault", { role: "alert" });
  const confirm = submit && h(`button.${kind}`, label);
  /** @param {EventOn<HTMLFormElement>} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (!submit || !confirm) return;
    confirm.disabled = true;
    try {
      await submit(valuesOf(event.target));
      box.close();
    } catch (error) {
      show(fault, /** @type {Error} */ (error).message);
      confirm.disabled = false;
    }
  };
  const buttons = h(
    "div.buttons",
    button(submit ? "Cancel" : "Close", () => box.close()),
    confirm,
  );
  const form = h("form", { onsubmit }, h("h2", title), text && h("p", text), fields, fault, buttons);
  /** @type {HTMLDialogElement} */
  const box = h("dialog", { onclose: () => box.remove(), "aria-label": title }, form);
  document.body.append(box);
  box.showModal();
}
