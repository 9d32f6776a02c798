// Headless Chromium, from the path in $CHROMIUM.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";

/** Runs `use` with a page, and fails if the page threw, broke its policy or asked another host for anything. */
export async function withPage(link, use) {
  await using browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const [page, faults] = [await browser.newPage({ viewport: { width: 1280, height: 800 } }), []];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => request.url().startsWith(new URL(link).origin) || faults.push(request.url()),
  );
  await use(page).finally(() => assert.deepEqual(faults, []));
}
