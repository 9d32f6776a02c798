// Logging in, the frame around the pages, and the keyboard.

import { all, call, logIn, logOut, session } from "./api.js";
import { auditPage } from "./audit.js";
import { controlsPage } from "./controls.js";
import { button, h, icon, show } from "./dom.js";
import { count } from "./format.js";
import { dialog, input, valuesOf } from "./forms.js";
import { grantsPage } from "./grants.js";
import { Inbox } from "./inbox.js";
import { usagePage } from "./usage.js";

const STOP_CHECK_MS = 5000;
const PAGES = { inbox: "Inbox", grants: "Grants", usage: "Usage", audit: "Audit", controls: "Controls" };
const SHORTCUTS = {
  "J K": "Next and previous request",
  A: "Allow",
  E: "Edit",
  "Ctrl Enter": "Allow the edit",
  Esc: "Leave a field",
  D: "Deny, with a reason",
  G: "Allow, and grant more like it",
  "/": "Filter the inbox",
  "1 2 3 4 5": "Go to a page",
};
const app = /** @type {HTMLElement} */ (document.getElementById("app"));

const brand = () => h("div.brand", h("img", { src: "icon.svg", alt: "" }), "Sluice");

/**
 * Resolves once the user has logged in. It covers the page, so an edit outlives a session's end.
 * @param {string | void} [complaint]
 * @returns {Promise<void>}
 */
function askForToken(complaint) {
  return new Promise((done) => {
    const fault = h("p.fault", { role: "alert" }, /** @type {string | undefined} */ (complaint));
    /** @param {EventOn<HTMLFormElement>} event */
    const onsubmit = (event) => {
      event.preventDefault();
      logIn(valuesOf(event.target).token).then(
        () => done(box.remove()),
        (error) => show(fault, error.message),
      );
    };
    const token = input("Token", "token", {
      type: "password",
      required: true,
      autocomplete: "current-password",
    });
    const hint = h("p", "Use your token, or open the link that Sluice printed when it started.");
    const form = h("form", { onsubmit }, brand(), hint, token, fault, h("button.primary", "Log in"));
    /** @type {HTMLDialogElement} */
    const box = h("dialog.login", { onclose: () => box.showModal(), "aria-label": "Log in" }, form);
    document.body.append(box);
    box.showModal();
  });
}

async function identify() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) history.replaceState(null, "", location.pathname);
  const complaint =
    token && (await logIn(decodeURIComponent(token)).catch(() => "That link is no longer valid."));
  const user = () => call("GET", "session");
  session.user = await user().catch(() => askForToken(complaint).then(user));
}

function showShortcuts() {
  /** @param {[string, string]} shortcut */
  const line = ([keys, text]) =>
    h(
      "div.line",
      h("span", text),
      h(
        "span",
        keys.split(" ").map((key) => h("kbd", key)),
      ),
    );
  dialog({ title: "Keyboard shortcuts", fields: h("div.shortcuts", Object.entries(SHORTCUTS).map(line)) });
}

/** @param {Inbox} inbox */
function listenForKeys(inbox) {
  addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey, repeat } = event;
    const target = /** @type {HTMLElement} */ (event.target);
    if (document.querySelector("dialog[open]")) return;
    /** @type {Inbox["keys"]} */
    const own = inbox.element.hidden ? {} : inbox.keys;
    const page = Object.keys(PAGES)[Number(key) - 1];
    let act;
    if (key === "Enter" && (ctrlKey || metaKey)) act = own.a;
    else if (target.matches("input, textarea, select")) act = key === "Escape" && (() => target.blur());
    else if (!ctrlKey && !metaKey && !altKey)
      act = key === "?" ? showShortcuts : page ? () => (location.hash = page) : own[key];
    if (!act) return;
    event.preventDefault();
    // A key that is held may walk the list, and decides nothing.
    if (!repeat || key === "j" || key === "k") act();
  });
}

/** Has a place of its own in the frame, since a banner that came and went would move the page. */
function statusLight() {
  const [element, state] = [h("a.light", { href: "#controls" }), {}];
  /** @param {{ isReached?: boolean, stops?: number | null }} news */
  const set = (news) => {
    const { isReached, stops } = Object.assign(state, news);
    const [text, tone] =
      isReached === false
        ? ["Reconnecting…", "warn"]
        : stops === null
          ? ["No keeper", "warn"]
          : stops
            ? [stops === 1 ? "1 stop in force" : `${stops} stops in force`, "bad"]
            : ["Live", "good"];
    show(element, text).className = `light ${tone}`;
  };
  const check = () =>
    all("stop").then(
      (stops) => set({ stops: stops.length }),
      () => set({ stops: null }),
    );
  /** @returns {Promise<unknown>} */
  const keepChecking = () => check().then(() => setTimeout(keepChecking, STOP_CHECK_MS));
  keepChecking();
  return { element, set, check };
}

function start() {
  const [inbox, light, other, waiting] = [new Inbox(), statusLight(), h("div.other"), h("span.count")];
  /** @type {Partial<Record<string, () => HTMLElement>>} */
  const makers = {
    grants: grantsPage,
    usage: usagePage,
    audit: auditPage,
    controls: () => controlsPage(light.check),
  };
  /** @param {[string, string]} entry */
  const link = ([page, label]) =>
    h("a", { href: `#${page}` }, icon(page), h("span", label), page === "inbox" && waiting);
  const links = Object.entries(PAGES).map(link);
  const { name, role, namespaces } = session.user;
  const account = h(
    "div.account",
    h("b.clip", name),
    h("span.clip.muted", role, namespaces && ` in ${namespaces.join(", ")}`),
  );
  const foot = h(
    "div.foot",
    light.element,
    account,
    h("div.links", button("Shortcuts", showShortcuts, "link"), button("Log out", logOut, "link")),
  );
  show(app, brand(), h("nav", links), foot, h("main", inbox.element, other));

  const route = () => {
    const [asked, id] = location.hash.slice(1).split("/");
    const page = Object.hasOwn(PAGES, asked) ? asked : "inbox";
    for (const each of links) each.ariaCurrent = each.hash === `#${page}` ? "page" : null;
    inbox.element.hidden = page !== "inbox";
    show(other, makers[page]?.());
    if (page === "inbox") inbox.enter(id);
  };
  addEventListener("hashchange", route);
  route();
  listenForKeys(inbox);
  inbox.follow((number) => {
    light.set({ isReached: number !== null });
    show(waiting, number !== null && number > 0 && count(number));
    document.title = number ? `(${count(number)}) Sluice` : "Sluice";
  });
}

async function logInAgain() {
  if (document.querySelector("dialog.login")) return;
  await askForToken("Your session has ended.");
  // What the page holds was for the last user's eyes.
  if (JSON.stringify(await call("GET", "session")) !== JSON.stringify(session.user)) location.reload();
}

addEventListener("hashchange", () => location.hash.startsWith("#token=") && location.reload());
await identify();
session.onEnded = logInAgain;
start();
