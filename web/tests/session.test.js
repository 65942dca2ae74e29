import assert from "node:assert/strict";
import { executeGraphql, clickLink, definePageTest, clickButton, getRow, waitForText, token, url } from "./support.js";

const getCustomersRow = (page) => getRow(page, "Customers with their orders");

async function signIn(page, tokenText) {
  await page.getByLabel("Token").fill(tokenText);
  await page.keyboard.press("Enter");
}

definePageTest("the start-up link signs the tab in, until it signs out", "/", async (page) => {
  await getCustomersRow(page).waitFor();
  assert.equal(page.url(), `${url}/`);
  await page.reload();
  await clickButton(page, "Sign out");
  await page.reload();
  await signIn(page, "wrong");
  assert.match(await page.getByRole("alert").innerText(), /token/);
  await page.goto(`${url}/#token=${token}`);
  await getCustomersRow(page).waitFor();
  assert.equal(page.url(), `${url}/`);
});

definePageTest("a missing scope disables actions and is named in errors", "/", async (page) => {
  await clickButton(page, "Sign out");
  await signIn(page, process.env.FERRYLINE_READER_TOKEN);
  assert.ok(await getCustomersRow(page).getByRole("button", { name: "Dry run" }).isDisabled());
  await clickLink(page, "Transforms");
  await waitForText(page.getByRole("alert"), "tables_read");
});

definePageTest("a request can be retried after a network error", "/", async (page) => {
  await getCustomersRow(page).waitFor();
  await page.route("**/graphql", (route) => route.abort());
  await clickLink(page, "Transforms");
  await waitForText(page, "The server cannot be reached.");
  await page.unrouteAll();
  await clickButton(page, "Try again");
  await getRow(page, "readings").waitFor();
});

definePageTest("an unknown or malformed route shows an error", "/", async (page) => {
  await getCustomersRow(page).waitFor();
  await page.goto(`${url}/#/transfers/MISSING`);
  await waitForText(page.getByRole("alert"), "MISSING");
  await page.goto(`${url}/#/runs/%`);
  await waitForText(page, "No such page");
});

definePageTest("a lost connection is reported, and data is refetched after the reconnect", "/", async (page) => {
  let isDown = true;
  await page.routeWebSocket("**/graphql", (socket) =>
    isDown ? socket.close({ code: 1001 }) : socket.connectToServer(),
  );
  await page.reload();
  await clickLink(page, "Runs");
  await waitForText(page, "No runs yet");
  await waitForText(page, "The connection to the server is lost");
  await executeGraphql(`mutation { runTransfer(code: "CUSTOMERS", dryRun: true) { id } }`);
  isDown = false;
  await waitForText(getRow(page, "CUSTOMERS"), "Succeeded");
  assert.equal(await page.getByText("is lost").count(), 0);
});
