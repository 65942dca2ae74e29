// Shared test helpers. tests/it/web runs each test file against its own demo server.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

export const url = process.env.FERRYLINE_URL;
export const token = process.env.FERRYLINE_TOKEN;
export const headers = { Authorization: `Bearer ${token}` };

/** Text that would execute or render if a page failed to escape it. */
export const MARKUP = `<img src=x onerror="alert(1)"><b>bold</b>`;

/** Long, because tests run in parallel on a loaded machine. */
const TIMEOUT_MS = Number(process.env.TEST_TIMEOUT_MS ?? 90_000);

export async function executeGraphql(query, variables) {
  const response = await fetch(`${url}/graphql`, {
    method: "POST",
    headers: { ...headers, "Content-Type": "application/json" },
    body: JSON.stringify({ query, variables }),
  });
  const { data, errors } = await response.json();
  assert.equal(errors, undefined);
  return Object.values(data)[0];
}

let browser;
after(() => browser?.close());

async function openPage() {
  browser ??= await chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
  });
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, locale: "en-US", timezoneId: "UTC" });
  page.setDefaultTimeout(TIMEOUT_MS);
  return page;
}

/**
 * Defines a test that opens `path` signed in and calls `body` with the page.
 * It also fails on an uncaught exception, a Content Security Policy violation or a cross-origin request.
 */
export function definePageTest(name, path, body) {
  test(name, async () => {
    const html = await (await fetch(url)).text();
    assert.ok(
      !html.includes("fallback.css"),
      "The binary has no console. Build it with Node, without FERRYLINE_SKIP_WEB.",
    );
    const page = await openPage();
    const violations = [];
    page.on("pageerror", (error) => violations.push(error.message));
    page.on(
      "console",
      (message) => /Content Security Policy|Trusted/.test(message.text()) && violations.push(message.text()),
    );
    page.on(
      "request",
      (request) => /^http/.test(request.url()) && !request.url().startsWith(url) && violations.push(request.url()),
    );
    try {
      await page.goto(`${url}${path}#token=${token}`);
      await body(page);
      assert.deepEqual(violations, []);
    } catch (error) {
      console.error("The page showed:", await page.locator("body").innerText(), violations);
      throw error;
    } finally {
      await page.close();
    }
  });
}

export const clickButton = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const clickLink = (scope, name) => scope.getByRole("link", { name, exact: true }).first().click();
export const waitForText = (scope, text) => scope.getByText(text).first().waitFor();
export const getRow = (scope, hasText) => scope.getByRole("row").filter({ hasText });
export const getRegion = (page, name) => page.getByRole("region", { name, exact: true });
