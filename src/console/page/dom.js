// Builds elements. A string always becomes a text node, so nothing that a peer wrote can be markup.

/** @type {Record<string, string>} */
const ICONS = {
  inbox: "M3 13h5l2 3h4l2-3h5M3 13l3-8h12l3 8v6H3z",
  grants: "M12 3l8 3v6c0 5-4 8-8 9-4-1-8-4-8-9V6zM9 12l2 2 4-4",
  usage: "M4 20h16M7 16v-5M12 16V5M17 16V9",
  audit: "M6 3h12v18H6zM9 8h6M9 12h6M9 16h3",
  controls: "M4 7h9M17 7h3M4 17h3M11 17h9M15 4v6M9 14v6",
  back: "M15 5l-7 7 7 7",
};

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function")
      element.addEventListener(name.slice(2), /** @type {EventListener} */ (value));
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  return show(element, children);
}

/**
 * Replaces an element's children. Lists are flattened, and what is false or missing is left out.
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function show(element, ...children) {
  element.replaceChildren();
  for (const child of /** @type {unknown[]} */ (children).flat(Infinity))
    if (child || child === 0) element.append(/** @type {Node | string} */ (child));
  return element;
}

/**
 * `h("p.note", {title}, "text")`. The attributes may be left out.
 * @template {string} Selector
 * @param {Selector} selector
 * @param {...(Attributes | Child)} rest
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = /** @type {Attributes} */ (rest[0]?.constructor === Object ? rest.shift() : {});
  const element = fill(document.createElement(tag), attributes, /** @type {Child[]} */ (rest));
  element.classList.add(...classes);
  return /** @type {Selected<Selector>} */ (element);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));

/**
 * @param {Child} text
 * @param {Tone} tone
 */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

/**
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {string} kind
 * @param {string | null} key
 * @returns {HTMLButtonElement}
 */
export const button = (label, onclick, kind = "plain", key = null) =>
  h(`button.${kind}`, { type: "button", onclick }, label, key && h("kbd", { "aria-hidden": "true" }, key));

/**
 * @param {string} name
 * @param {string} title
 * @param {string} text
 */
export const empty = (name, title, text) => h("div.empty", icon(name), h("h2", title), h("p", text));

/**
 * @param {string} title
 * @param {string} text
 * @param {...Child} actions
 */
export const heading = (title, text, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p", text)), actions);

/**
 * A column whose name starts with # holds numbers. On a phone each row becomes a card.
 * @param {string[]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  /**
   * @param {"th" | "td"} tag
   * @param {number} index
   * @param {Child} [content]
   */
  const cell = (tag, index, content) => {
    const label = columns[index].replace("#", "");
    return h(
      label === columns[index] ? tag : `${tag}.number`,
      { "data-label": label },
      content ?? (tag === "th" && label),
    );
  };
  /** @param {Child[]} cells */
  const row = (cells) =>
    h(
      "tr",
      cells.map((content, index) => cell("td", index, content)),
    );
  const head = h(
    "thead",
    h(
      "tr",
      columns.map((_, index) => cell("th", index)),
    ),
  );
  return h("table", head, h("tbody", rows.map(row)));
}

/** @type {number | undefined} */
let toastTimer;

/**
 * @param {string} text
 * @param {Tone} tone
 */
export function toast(text, tone = "plain") {
  const place = show(/** @type {HTMLElement} */ (document.getElementById("toast")), h(`p.${tone}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(place), tone === "bad" ? 8000 : 2500);
}

/**
 * Returns a function that fills `place` with what `render` gives. Only the latest call counts.
 * @param {HTMLElement} place
 * @param {() => Promise<Child>} render
 * @returns {() => Promise<void>}
 */
export function loader(place, render) {
  /** @type {Promise<Child>} */
  let latest;
  return async () => {
    const mine = (latest = render().catch((error) => h("p.callout.bad", { role: "alert" }, error.message)));
    const content = await mine;
    if (mine === latest) show(place, content);
  };
}
