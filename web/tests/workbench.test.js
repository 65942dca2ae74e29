import assert from "node:assert/strict";
import {
  MARKUP,
  executeGraphql,
  clickLink,
  definePageTest,
  clickButton,
  getRegion,
  getRow,
  waitForText,
} from "./support.js";

const fetchStoredSteps = async () =>
  (await executeGraphql(`{ describeIntegrationTables { transformSteps { code } } }`))[0].transformSteps;
const getScriptEditor = (page) => page.getByLabel("Script of step 2");

async function addScriptStep(page, code) {
  await clickLink(page, "Transforms");
  await clickLink(page, "readings");
  await clickButton(page, "Add a script");
  await getScriptEditor(page).fill(code);
}

definePageTest("the preview follows the script, and stores nothing", "/", async (page) => {
  const preview = getRegion(page, "Before and after");
  await addScriptStep(page, "record.fahrenheit = (");
  await waitForText(preview.getByRole("alert"), /Step 2: .*line \d/i);
  await getScriptEditor(page).fill(`record.fahrenheit = 451; console.log('${MARKUP}')`);
  await waitForText(getRow(preview, "fahrenheit").locator("ins"), "451");
  await waitForText(preview, MARKUP);
  await page.reload();
  assert.match(await getScriptEditor(page).inputValue(), /451/);
  assert.equal((await fetchStoredSteps()).length, 1);
});

definePageTest("a test of all records links to the failed records", "/", async (page) => {
  const testRegion = getRegion(page, "Whole table");
  await addScriptStep(page, `if (record.id === 1234) throw new Error("too cold")`);
  await clickButton(page, "Test all records");
  await waitForText(testRegion, "records tested, 1 failed");
  await clickButton(testRegion, "Record 1234");
  await waitForText(getRegion(page, "Before and after"), "too cold");
  await getScriptEditor(page).fill("");
  await waitForText(testRegion, "The steps have changed since this test.");
});

definePageTest("a test shows its progress, and can be stopped", "/", async (page) => {
  const testRegion = getRegion(page, "Whole table");
  await addScriptStep(page, "const end = Date.now() + 2; while (Date.now() < end);");
  await clickButton(page, "Test all records");
  await waitForText(testRegion, "Running");
  await testRegion.getByRole("progressbar").waitFor();
  await clickButton(testRegion, "Stop");
  await waitForText(testRegion, "Stopped");
});

definePageTest("a version conflict on save keeps the script, and a rerun applies it", "/", async (page) => {
  await addScriptStep(page, "record.fahrenheit = 451");
  await executeGraphql(
    `mutation { alterIntegrationTable(name: "readings", input: { logTransformOverwrites: true }) { id } }`,
  );
  await clickButton(page, "Save steps");
  await clickButton(page, "Replace their steps");
  await waitForText(page, /Saved\./);
  assert.equal((await fetchStoredSteps())[1].code, "record.fahrenheit = 451");
  page.once("dialog", (dialog) => dialog.accept());
  await clickButton(page, "Rerun on stored records");
  await waitForText(page, "Transform rerun");
  await waitForText(page, "Succeeded");
  const [table] = await executeGraphql("{ describeIntegrationTables { records(first: 1) { nodes { fields } } } }");
  assert.equal(table.records.nodes[0].fields.fahrenheit, 451);
});
