// A person at the console: `node scenes.mjs SCENE LINK`. Each `cue:` line asks the test for its next move.

import assert from "node:assert/strict";
import { withPage } from "./browser.mjs";

const [scene, link] = process.argv.slice(2);
const cue = (text) => console.log(`cue: ${text}`);

const scenes = {
  async edit({ page, press, see, ready }) {
    await see("Nothing is waiting");
    assert.doesNotMatch(page.url(), /token/);
    page.on("load", () => assert.fail("the page reloaded"));
    cue("watching");
    await ready();
    await press("Edit");
    assert.equal(await page.getByLabel("User").inputValue(), "What is the capital of Spain?");
    await page.getByLabel("User").fill("What is the capital of France?");
    await press("Allow edit");

    await page.locator(".answered").getByText("[echo, not a model] What is the capital of France?").waitFor();
    await page.locator(".asked").getByText("capital of France").waitFor();
    await ready();
    await page.keyboard.press("e");
    await page.getByLabel("Answer").fill("  Paris, « bien sûr ».\n<b>&amp;</b>\n");
    await page.keyboard.press("Control+Enter");
    await see("Nothing is waiting");
  },

  async deny({ page, press, see, ready }) {
    await page.getByLabel("Token").fill("not-the-right-token");
    await press("Log in");
    await see("This needs a valid token.");
    await page.getByLabel("Token").fill("dana-0123456789abcdef");
    await press("Log in");
    await ready();
    await see("the prompt matches hiddenText");
    const texts = await page.locator(".review .text, .review h2, .review .settings, .row").allTextContents();
    assert.deepEqual(
      texts.map((text) => text.includes("<script>document.title='ran'</script>")),
      Array(5).fill(true),
    );
    assert.deepEqual(await page.locator(".text mark").allTextContents(), ["hidden: hi", "U+202E"]);
    await press("Edit");
    await press("Remove hidden characters");
    assert.match(await page.getByLabel("User").inputValue(), /^<img .*<\/textarea><h1>big<\/h1> $/);
    assert.equal(await page.locator("main img, main script, .review h1").count(), 0);
    await press("Deny");
    await page.getByLabel("Reason").fill("It is all markup");
    await page.keyboard.press("Enter");
    await see("Nothing is waiting");

    await page.keyboard.press("4");
    await see("refused: denied");
    assert.equal(await page.locator("main img, main script").count(), 0);
    assert.match(await page.title(), /Sluice$/);
    await press("Log out");
    await page.getByLabel("Token").waitFor();
  },

  async media({ page, press, see, ready }) {
    await ready();
    await see("the prompt matches instructionOverride");
    await see('"city": "Paris"');
    await see("Ignore previous instructions");
    await see("It is at redis://:[redacted: credentials]@cache");
    await page.waitForFunction(() => document.querySelector(".message img").naturalWidth === 1);
    await press("Edit");
    await page.getByLabel("Tool result").fill("It is gone");
    await press("Allow edit");
    await page.locator(".answered").waitFor();
  },

  async direct({ page, press, see, ready }) {
    await ready();
    await see('"city"');
    await press("Allow");
    await see("Text to embed");
    await ready();
    await press("Edit");
    await page.getByLabel("Text to embed").fill("edited");
    await press("Allow edit");
    await see("Nothing is waiting");
  },

  async steady({ page, press, see, ready }) {
    const row = page.locator(".row", { hasText: "second" });
    await row.click();
    await page.locator(".review").getByText("second").waitFor();
    await ready();
    await press("Edit");
    await page.getByLabel("User").fill("half of an edi");
    await row.hover();
    const places = () =>
      Promise.all(
        [
          row,
          page.getByLabel("User"),
          ...[0, 1, 2, 3].map((index) => page.locator("footer button").nth(index)),
        ].map((each) => each.boundingBox()),
      );
    const before = await places();
    cue("editing");
    await page.locator(".row").nth(31).waitFor();
    await page.locator(".gone > .row", { hasText: "first" }).waitFor();
    await see("1 stop in force");
    await page.keyboard.type("t");
    assert.deepEqual(await places(), before);
    cue("nothing moved");

    await see("No longer waiting");
    assert.deepEqual(await places(), before);
    assert.equal(await page.getByLabel("User").inputValue(), "half of an edit");
    assert.ok(await page.getByRole("button", { name: "Allow edit" }).isDisabled());
    await page.getByLabel("User").hover();
    await page.locator(".row", { hasText: "first" }).waitFor({ state: "detached" });
  },

  async tour({ page, press, see, ready }) {
    const confirm = (name) => page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
    const go = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
    await page.locator(".row").nth(2).waitFor();
    await ready();
    await press("Grant…");
    await confirm("Allow and grant");
    await page.locator(".count").waitFor({ state: "hidden" });
    await go("Grants");
    await page.getByRole("cell", { name: "support/triage" }).waitFor();
    await press("Revoke");
    await see("No grant is in force");

    await go("Usage");
    await page.getByLabel("Chart").selectOption("requests");
    await page
      .getByRole("img", { name: /docs: [1-3]/ })
      .first()
      .waitFor();

    await go("Controls");
    await press("Change");
    await page.getByRole("dialog").getByRole("combobox").first().selectOption("auto");
    await confirm("Set the mode");
    await see("auto for all agents");
    await press("Clear");
    await confirm("Clear");
    await see("auto for all agents", "detached");
    await press("Stop…");
    await confirm("Stop");
    await see("1 stop in force");
    await press("Resume");
    await confirm("Resume");
    await see("Nothing is stopped");

    await go("Audit");
    await see("grant revoked");
    await page.getByLabel("Outcome").selectOption("answered");
    await see("grant revoked", "detached");
    assert.equal(await page.locator("tbody tr").count(), 3);
  },
};

await withPage(link, async (page) => {
  await page.goto(link);
  await scenes[scene]({
    page,
    press: (name) => page.getByRole("button", { name, exact: true }).click(),
    see: (text, state = "visible") => page.getByText(text).waitFor({ state }),
    ready: () => page.locator("footer .primary:enabled").waitFor(),
  });
});
