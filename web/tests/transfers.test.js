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

const createTransfer = (input) =>
  executeGraphql("mutation ($input: TransferInput!) { createTransfer(input: $input) { id } }", { input });

definePageTest("search keeps whole trees in the tree, and only matches in the table", "/", async (page) => {
  await getRow(page, "ORDER_LINES").waitFor();
  await clickButton(page, "Children of CUSTOMERS");
  await getRow(page, "ORDER_LINES").waitFor({ state: "detached" });
  await page.keyboard.press("/");
  await page.keyboard.type("no such words");
  await waitForText(page, "No transfers match");
  await page.getByRole("searchbox").fill("order_lines");
  await getRow(page, "Customers with").waitFor();
  await clickButton(page, "Table");
  await getRow(page, "Customers with").waitFor({ state: "detached" });
  await waitForText(getRow(page, "ORDER_LINES"), "Sub-transfer of ORDERS");
});

definePageTest("a dry run shows the differences, which a run then removes", "/", async (page) => {
  const changes = getRegion(page, "What would change");
  await clickButton(getRow(page, "Customers with"), "Dry run");
  await waitForText(changes, "The first 1,000 of 8,200 rows");
  await waitForText(changes, '"Customer 1"');
  await clickButton(changes, "Next");
  await waitForText(changes, "21–40 of 1,000");
  await clickButton(page, "Run");
  await waitForText(page, "Inserted");

  await waitForText(page, "Succeeded");
  await waitForText(page, /[\d,]+ rows\/s/);
  await waitForText(getRow(page, "ORDER_LINES"), "6,000");
  await clickButton(page, "Dry run");
  await waitForText(page, "Nothing would change");
});

definePageTest("the list of runs shows a run started by another client", "/", async (page) => {
  await clickLink(page, "Runs");
  await waitForText(page, "Rows read");
  const { id } = await executeGraphql(`mutation { runTransfer(code: "CUSTOMERS") { id } }`);
  await waitForText(getRow(page, id.replace("run_", "#")), "Succeeded");
});

definePageTest("data errors and names show as text", "/", async (page) => {
  const code = `${MARKUP} #/%`;
  await createTransfer({
    code,
    description: MARKUP,
    source: "shop",
    sourceTable: "customers",
    destination: "warehouse",
    destinationTable: "customers",
    continueOnError: true,
    fieldMappings: [
      { destination: "name", expression: `row.id === 7 ? (() => { throw new Error('${MARKUP}') })() : row.name + "!"` },
    ],
  });
  await page.reload();
  await clickLink(page, code);
  await clickButton(page, "Dry run");
  await waitForText(getRegion(page, "Data errors"), MARKUP);
  await waitForText(getRegion(page, "What would change"), '"Customer 1" → "Customer 1!"');
  assert.equal(await page.locator("img, b").count(), 0);
});

definePageTest("an incomplete transfer shows its validation problems", "/", async (page) => {
  await createTransfer({ code: "UNFINISHED", description: "No tables yet" });
  await page.reload();
  await clickLink(page, "UNFINISHED");
  await waitForText(page, "This transfer cannot run");
});

definePageTest("a mapping without a source shows the field of the same name", "/", async (page) => {
  await createTransfer({ code: "SAME_NAME", description: "Maps by name", fieldMappings: [{ destination: "city" }] });
  await page.reload();
  await clickLink(page, "SAME_NAME");
  await waitForText(getRow(page, "city").getByRole("cell").last(), "city");
});
