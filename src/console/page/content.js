// A prompt or an answer, to read or to edit. Edits are written straight into the object that is shown.

import { badge, button, h } from "./dom.js";
import { count } from "./format.js";
import { hasHidden, visible, withoutHidden } from "./hidden.js";

const MEDIA = { image: /^image\/(png|jpeg|gif|webp)$/, audio: /^audio\/[\w.+-]+$/ };

/** @param {Content} [content] */
const list = (content) => [content ?? []].flat();

/** @param {unknown} value */
const json = (value) => h("pre", visible(JSON.stringify(value, null, 2)));

/** @param {string} id */
const callId = (id) => h("code.muted", " ", visible(id));

/**
 * @param {Child} title
 * @param {...Child} children
 */
const part = (title, ...children) => h("section.part", h("h4", title), children);

/**
 * @template {string} Key
 * @param {Record<Key, string>} holder
 * @param {Key} key
 * @param {string} label
 * @param {boolean} isEditable
 */
function text(holder, key, label, isEditable) {
  if (!isEditable) return h("div.text", { dir: "auto" }, visible(holder[key]));
  const area = h("textarea", { "aria-label": label, dir: "auto", spellcheck: "false" }, holder[key]);
  /** @param {string} value */
  const write = (value) => {
    holder[key] = value;
    clean.hidden = !hasHidden(value);
  };
  const clean = button(
    "Remove hidden characters",
    () => write((area.value = withoutHidden(holder[key]))),
    "small",
  );
  write(holder[key]);
  area.addEventListener("input", () => write(area.value));
  return [area, clean];
}

/** @param {MediaBlock} block */
function media({ type, mimeType, data }) {
  const src = `data:${mimeType};base64,${data}`;
  const player =
    type === "image"
      ? h("img", { src, alt: "An image that the server sent" })
      : h("audio", { src, controls: true });
  return [
    MEDIA[type].test(mimeType) && player,
    h("p.muted", visible(mimeType), `, ${count(Math.round(data.length * 0.75))} bytes`),
  ];
}

/**
 * Whatever a block has beyond what is drawn is shown as JSON, so that nothing goes unseen.
 * @param {Block} item
 * @param {string} label
 * @param {boolean} isEditable
 * @returns {Child}
 */
function block(item, label, isEditable) {
  /** @param {...string} drawn */
  const rest = (...drawn) => {
    const others = Object.entries(item).filter(([key]) => key !== "type" && !drawn.includes(key));
    return others.length > 0 && json(Object.fromEntries(others));
  };
  switch (item?.type) {
    case "text":
      return typeof item.text === "string"
        ? [text(item, "text", label, isEditable), rest("text")]
        : json(item);
    case "image":
    case "audio":
      return typeof item.data === "string" ? [media(item), rest("data", "mimeType")] : json(item);
    case "tool_use":
      return part(
        ["Calls ", h("code", visible(item.name)), callId(item.id)],
        json(item.input ?? {}),
        rest("name", "id", "input"),
      );
    case "tool_result":
      return part(
        ["Tool result", callId(item.toolUseId)],
        list(item.content).map((inner) => block(inner, "Tool result", isEditable)),
        rest("content", "toolUseId"),
      );
    default:
      return json(item);
  }
}

/**
 * @param {string} role
 * @param {...Child} children
 */
const card = (role, ...children) => h("article.message", h("h3", role), children);

/**
 * @param {string} role
 * @param {Content} content
 * @param {boolean} isEditable
 */
const message = (role, content, isEditable) =>
  card(
    role,
    list(content).map((item) => block(item, role, isEditable)),
  );

/** @param {Tool[]} offered */
function tools(offered) {
  /** @param {Tool} tool */
  const tool = ({ name, description = "", ...rest }) =>
    part(h("code", visible(name)), h("div.text", visible(description)), json(rest));
  return card(
    "Tools offered",
    offered.map((each) => (each?.constructor === Object ? tool(each) : json(each))),
  );
}

/**
 * @param {Prompt} prompt
 * @param {boolean} isEditable
 */
function maxTokens(prompt, isEditable) {
  if (!isEditable) return badge(`at most ${count(prompt.maxTokens)} tokens`);
  /** @param {EventOn<HTMLInputElement>} event */
  const oninput = ({ target }) => (prompt.maxTokens = target.valueAsNumber);
  return h(
    "label.check",
    "At most",
    h("input", { type: "number", min: 1, required: true, value: prompt.maxTokens, oninput }),
    "tokens",
  );
}

/**
 * @param {Prompt} prompt
 * @param {boolean} isEditable
 */
export function promptView(prompt, isEditable) {
  const { systemPrompt, messages, tools: offered, maxTokens: _, direct = {}, ...settings } = prompt;
  const { responseFormat, embedding, ...parameters } = direct;
  /** @param {string} role */
  const title = (role) => (embedding ? "Text to embed" : role === "user" ? "User" : "Assistant");
  /** @param {[string, unknown]} entry */
  const setting = ([key, value]) => badge([`${key}: `, visible(JSON.stringify(value))]);
  return [
    systemPrompt != null &&
      card("System", text(/** @type {Required<Prompt>} */ (prompt), "systemPrompt", "System", isEditable)),
    messages.map(({ role, content }) => message(title(role), content, isEditable)),
    offered != null && offered.length > 0 && tools(offered),
    responseFormat != null && card("Format of the answer", json(responseFormat)),
    h(
      "div.settings",
      embedding ? Object.entries(embedding).map(setting) : maxTokens(prompt, isEditable),
      Object.entries({ ...settings, ...parameters }).map(setting),
    ),
  ];
}

/**
 * @param {Answer} answer
 * @param {boolean} isEditable
 */
export const answerView = (answer, isEditable) => [
  message("Answer", answer.content, isEditable),
  h(
    "div.settings",
    [answer.model, answer.stopReason].map((fact) => fact && badge(visible(fact))),
  ),
];
