import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { executeGraphql, clickLink, definePageTest, clickButton, getRegion, getRow, waitForText } from "./support.js";

const NAME = "orders-by-country";
const fetchStoredFields = (fields) => executeGraphql(`{ extractConfiguration(name: "${NAME}") { ${fields} } }`);

async function openExtractPage(page) {
  await clickLink(page, "Extracts");
  await clickLink(page, NAME);
  await getRegion(page, "Configuration").waitFor();
}

definePageTest("a run's files can be downloaded", "/", async (page) => {
  await openExtractPage(page);
  await clickButton(page, "Run");
  await getRegion(page, "Files").waitFor();
  await openExtractPage(page);
  const link = getRegion(page, "Latest files").getByRole("link", { name: /Denmark/i });
  const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
  assert.match(await text(await download.createReadStream()), /id,customer_id,.*\r?\n.*,Denmark,/);
});

definePageTest("a version conflict shows both sides and loses neither", "/", async (page) => {
  await openExtractPage(page);
  await clickButton(page, "Edit");
  await page.getByLabel("Description").fill("Mine");
  await executeGraphql(
    `mutation { updateExtractConfiguration(name: "${NAME}", input: { description: "Theirs", chunkSize: 77 }) { id } }`,
  );
  await clickButton(page, "Save");
  await waitForText(getRow(page, "Description"), "Theirs");
  assert.deepEqual(await fetchStoredFields("description"), { description: "Theirs" });
  await page.reload();
  assert.equal(await page.getByLabel("Description").inputValue(), "Mine");
  await clickButton(page, "Save on top of theirs");
  await getRegion(page, "Configuration").waitFor();
  assert.deepEqual(await fetchStoredFields("description chunkSize"), { description: "Mine", chunkSize: 77 });
});

definePageTest("an invalid value stays in the form, with the error message", "/", async (page) => {
  await openExtractPage(page);
  await clickButton(page, "Edit");
  await page.getByLabel("Or by cron").fill("at dawn");
  await page.keyboard.press("Enter");
  await waitForText(page.getByRole("alert"), /cron/i);
  await page.getByLabel("Or by cron").fill("0 6 * * *");
  await page.getByLabel("Split by field").fill("");
  await page.getByLabel("Ends").fill("2099-01-02T03:04");
  await clickButton(page, "Save");
  await waitForText(page, "0 6 * * * (UTC)");
  const { endDate, splitBy } = await fetchStoredFields("endDate splitBy { attribute }");
  assert.deepEqual([Date.parse(endDate), splitBy], [Date.parse("2099-01-02T03:04Z"), null]);
});
