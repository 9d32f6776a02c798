// Bars for each day, stacked by series. They are elements and not a picture, so that they fit any width.

import { h } from "./dom.js";

const MAX_SERIES = 5;
const OTHERS = "all others";

/**
 * A round number, with a round half, that is not below `value`.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const tops = [1.2, 1.6, 2, 3, 4, 6, 8, 10].map((step) => step * power);
  return /** @type {number} */ (tops.find((top) => top >= value));
}

/**
 * @param {HTMLElement} element
 * @param {number} share
 */
function sized(element, share) {
  element.style.height = `${share * 100}%`;
  return element;
}

/** @param {string} day */
const dayName = (day) =>
  new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

/**
 * `names` has the series, the largest first.
 * @param {ChartData} data
 */
export function chart({ days, names, points, format }) {
  const series = names.length > MAX_SERIES + 1 ? [...names.slice(0, MAX_SERIES), OTHERS] : names;
  const stacks = new Map(days.map((day) => [day, series.map(() => 0)]));
  for (const point of points) {
    const stack = /** @type {number[]} */ (stacks.get(point.day));
    stack[Math.min(names.indexOf(point.series), series.length - 1)] += point.value;
  }
  /** @param {number[]} values */
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const top = roundUp(Math.max(...[...stacks.values()].map(sum)) || 1);

  /** @param {[string, number[]]} stack */
  const bar = ([day, values]) => {
    const lines = values.flatMap((value, index) => (value ? `${series[index]}: ${format(value)}` : []));
    const title = [`${dayName(day)}: ${format(sum(values))}`, ...lines].join("\n");
    const pieces = values.map((value, index) => value > 0 && sized(h(`i.series${index}`), value / top));
    return h("div.bar", { title, role: "img", "aria-label": title }, pieces);
  };
  return h(
    "figure.chart",
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", format(value))),
    ),
    h("div.bars", [...stacks].map(bar)),
    h(
      "div.days",
      [0, days.length >> 1, days.length - 1].map((index) => h("span", dayName(days[index]))),
    ),
    h(
      "figcaption",
      series.map((name, index) => h("span", h(`i.series${index}`), name)),
    ),
  );
}
