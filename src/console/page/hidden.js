// Makes visible the characters that a model reads and a person would not see.

import { h } from "./dom.js";

const INVISIBLE =
  /(?:(?![\t\n]|\r\n)[\p{Cc}\p{Cf}\p{Co}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]){1,4096}/gu;
/** After a letter or an emoji outside ASCII, these are how it is written. */
const SHAPING = /^(?:\uFE0F?\u200D|\u200C|\uFE0F)$/;
const TAGS = /^[\u{E0020}-\u{E007E}]+$/u;
/** Past this many, marks are plain text, which costs the browser far less. */
const MAX_MARKS = 500;

/**
 * @param {string} text
 * @returns {Generator<[number, string]>}
 */
function* runs(text) {
  for (const { 0: run, index } of text.matchAll(INVISIBLE)) {
    if (!(SHAPING.test(run) && text.charCodeAt(index - 1) > 0x7f)) yield [index, run];
  }
}

/** @param {string} run */
function describe(run) {
  const points = [...run].map((character) => /** @type {number} */ (character.codePointAt(0)));
  if (TAGS.test(run)) return `hidden: ${String.fromCodePoint(...points.map((point) => point - 0xe0000))}`;
  const names = points.slice(0, 4).map((point) => `U+${point.toString(16).toUpperCase().padStart(4, "0")}`);
  return names.join(" ") + (points.length > 4 ? ` and ${points.length - 4} more` : "");
}

/**
 * The parts of `text`, with what `replace` gives in place of each hidden run.
 * @param {string} text
 * @param {(run: string, number: number) => Node | string} replace
 */
function split(text, replace) {
  const parts = [];
  let done = 0;
  for (const [index, run] of runs(text)) {
    parts.push(text.slice(done, index), replace(run, parts.length / 2));
    done = index + run.length;
  }
  return [...parts, text.slice(done)];
}

/** @param {unknown} text */
export function visible(text) {
  /**
   * @param {string} run
   * @param {number} number
   */
  const mark = (run, number) =>
    number < MAX_MARKS ? h("mark", { title: "Invisible characters" }, describe(run)) : `⟦${describe(run)}⟧`;
  const parts = split(String(text), mark);
  return [parts.slice(0, MAX_MARKS * 2), parts.slice(MAX_MARKS * 2).join("")];
}

/** @param {string} text */
export const hasHidden = (text) => !runs(text).next().done;

/** @param {string} text */
export const withoutHidden = (text) => split(text, () => "").join("");
