import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { executeGraphql, definePageTest, clickButton, waitForText, token, url } from "./support.js";

/** The pattern that the response of each tab must match, in tab order. */
const EXPECTED_RESPONSES = {
  Welcome: /"subject":\s"admin"/,
  Transfer: /"runTransfer":\s{/,
  TryStep: /"fahrenheit"/,
  TestAll: /"run":\s{/,
  Watch: /"transformStatus":\s"SUCCEEDED"/,
  Extract: /"runExtract":\s{/,
  Runs: /"orders-by-country"/,
};

definePageTest("every example tab works against the demo", "/graphiql", async (page) => {
  assert.equal(Object.keys(EXPECTED_RESPONSES).length, readdirSync("examples").length);
  const response = page.locator(".graphiql-response");
  for (const [tab, expected] of Object.entries(EXPECTED_RESPONSES)) {
    await clickButton(page, tab);
    await waitForText(page.locator(".graphiql-query-editor"), new RegExp(`(query|mutation|subscription)\\s${tab}\\s`));
    await clickButton(page, "Run operation");
    await response.filter({ hasText: expected }).waitFor();
    assert.doesNotMatch(await response.innerText(), /"errors"/, tab);
  }
  assert.deepEqual((await executeGraphql("{ runs(status: FAILED) { nodes { error } } }")).nodes, []);
  assert.equal(page.url(), `${url}/graphiql`);
  assert.ok(!(await page.evaluate(() => JSON.stringify(localStorage))).includes(token));
});

definePageTest("the editor's worker suggests fields from the schema", "/graphiql", async (page) => {
  await page.locator(".graphiql-query-editor .view-lines").click();
  await page.keyboard.press("ControlOrMeta+A");
  await page.keyboard.insertText("{ flattenedTransfers { nodes { id } } unknownField }");
  await page.locator(".squiggly-error").first().waitFor();
  await page.keyboard.press("ControlOrMeta+A");
  await page.keyboard.type("{ describeInt");
  await waitForText(page.locator(".suggest-widget"), "describeIntegrationTables");
});
