// Calls to the console's API, and the half of the login that the page keeps.

const PROOF = "sluice-csrf";
const ROLES = ["viewer", "approver", "admin"];
const TIMEOUT_MS = 40_000;

/** `user` is set before anything reads it. */
export const session = { user: /** @type {User} */ (/** @type {unknown} */ (null)), onEnded: () => {} };

/** @param {Role} role */
export const may = (role) => ROLES.indexOf(session.user.role) >= ROLES.indexOf(role);

/**
 * Whether the user may change what has this scope.
 * @param {Scope} scope
 */
export const reaches = ({ namespace }) => session.user.namespaces?.includes(namespace ?? "") ?? true;

/**
 * Sends `input` as the query of a GET, and otherwise as the body. What is empty is left out.
 * @template {string} Method
 * @template {string} Path
 * @param {Method} method
 * @param {Path} path
 * @param {Record<string, unknown>} input
 * @param {Record<string, string>} headers
 * @returns {Promise<Reply<`${Method} ${Path}`>>}
 */
export async function call(method, path, input = {}, headers = {}) {
  const given = Object.entries(input).filter(([, value]) => value !== "" && value != null);
  const isGet = method === "GET";
  const response = await fetch(
    `api/${path}${isGet && given.length ? `?${new URLSearchParams(/** @type {string[][]} */ (given))}` : ""}`,
    {
      method,
      headers: {
        [PROOF]: localStorage.getItem(PROOF) ?? "none",
        "content-type": "application/json",
        ...headers,
      },
      body: isGet ? undefined : JSON.stringify(Object.fromEntries(given)),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    },
  ).catch(() => {
    throw new Error("The console cannot be reached.");
  });
  if (response.ok) return response.json();
  if (response.status === 401 && path !== "session") session.onEnded();
  const { error = `The console answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error[0].toUpperCase() + error.slice(1)), { status: response.status });
}

/**
 * Every page of a list.
 * @template {keyof Lists} Path
 * @param {Path} path
 * @param {Record<string, unknown>} query
 */
export async function all(path, query = {}) {
  const items = [];
  for (let /** @type {string | null} */ cursor = ""; cursor != null;) {
    const page = /** @type {Page<Lists[Path]>} */ (await call("GET", path, { ...query, cursor }));
    items.push(...page.items);
    cursor = page.nextCursor;
  }
  return items;
}

/** @param {string} token */
export async function logIn(token) {
  const { csrf } = await call("POST", "session", {}, { authorization: `Bearer ${token.trim()}` });
  localStorage.setItem(PROOF, csrf);
}

export async function logOut() {
  await call("DELETE", "session").catch(() => {});
  localStorage.removeItem(PROOF);
  location.reload();
}
