// For the benchmark: `node open.mjs LINK COUNT` times a fresh load of the inbox once it has COUNT
// reviews, until every row is there and the first review has been drawn.

import { withPage } from "./browser.mjs";

const [link, count] = process.argv.slice(2);

const drawnAt = (count) =>
  document.querySelectorAll(".row").length === count &&
  document.querySelector(".message") &&
  new Promise((drawn) => requestAnimationFrame(() => setTimeout(() => drawn(performance.now()))));

let milliseconds;
await withPage(link, async (page) => {
  await page.goto(link);
  await page.waitForFunction(drawnAt, Number(count));
  await page.reload({ waitUntil: "commit" });
  milliseconds = await (await page.waitForFunction(drawnAt, Number(count))).jsonValue();
});
// Only now, so that the browser is gone before anything else is measured.
console.error(`milliseconds: ${milliseconds}`);
