// Numbers, times and scopes as people read them.

/** @param {number} number */
export const count = (number) => number.toLocaleString("en-US");

/**
 * Small amounts keep two significant digits, since one request often costs less than a cent.
 * @param {number | null} amount
 */
export function usd(amount) {
  if (amount == null) return "unpriced";
  const digits = amount > 0 && amount < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return amount.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  const [days, hours, minutes] = [86400, 3600, 60].map((unit) => Math.floor(seconds / unit));
  if (days) return hours % 24 ? `${days}d ${hours % 24}h` : `${days}d`;
  if (hours) return minutes % 60 ? `${hours}h ${minutes % 60}m` : `${hours}h`;
  return minutes ? `${minutes}m ${String(seconds % 60).padStart(2, "0")}s` : `${seconds}s`;
}

/** @param {string} time */
export const until = (time) => span(new Date(time).getTime() - Date.now());

/** @type {Intl.DateTimeFormatOptions} */
const MOMENT = {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};

/** @param {string} time */
export const moment = (time) => new Date(time).toLocaleString(undefined, MOMENT);

/** @param {Scope} scope */
export function agentOf({ namespace, agent }) {
  if (namespace && agent) return `${namespace}/${agent}`;
  if (namespace) return `all of ${namespace}`;
  return agent ? `every ${agent}` : "all agents";
}

/** @param {Scope} scope */
export function scopeOf(scope) {
  const user = scope.user === "" ? "calls with no user" : scope.user && `user ${scope.user}`;
  if (!scope.namespace && !scope.agent && !scope.server) return user ?? "everything";
  const names = scope.server ? `${agentOf(scope)} → ${scope.server}` : agentOf(scope);
  return user ? `${names}, ${user}` : names;
}
