// Headless Chromium, as the Rust tests in ../tests/inbox use it. Each line of input is one command,
// [person, name, ...arguments], and gets one line of output: { ok } or { error }.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";

import axe from "axe-core";
import { chromium } from "playwright-core";

import { provider } from "./provider.js";

const PATIENCE_MS = 60_000;
const SIZES = {
  desktop: { width: 1180, height: 800 },
  phone: { width: 360, height: 740 },
  readme: { width: 960, height: 778 },
};

// Standard output belongs to the answers.
console.log = console.info = console.error;

const places = process.env.PATH.split(delimiter).flatMap((folder) =>
  ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)),
);
const executablePath = process.env.CHROMIUM ?? places.find(existsSync);
if (!executablePath) throw new Error("put chromium on PATH, or name it in CHROMIUM");
const browser = await chromium.launch({
  executablePath,
  args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"],
});

const people = new Map();
// Script errors and breaches of the content security policy. Any fails the next command.
const faults = [];

/** A browser profile of its own, with a device that holds passkeys. */
async function arrive(name) {
  const settings = { viewport: SIZES.desktop, locale: "en-GB", timezoneId: "Europe/Paris" };
  const context = await browser.newContext(settings);
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (it) => /Content.Security.Policy/i.test(it.text()) && faults.push(it.text()));
  const device = await context.newCDPSession(page);
  await device.send("WebAuthn.enable");
  const options = { protocol: "ctap2", transport: "internal", hasResidentKey: true };
  const { authenticatorId } = await device.send("WebAuthn.addVirtualAuthenticator", {
    options: { ...options, hasUserVerification: true, isUserVerified: true },
  });
  const send = (method, more) => device.send(`WebAuthn.${method}`, { authenticatorId, ...more });
  people.set(name, { page, send });
  return people.get(name);
}

const field = (page, label) => page.getByLabel(label).or(page.getByPlaceholder(label)).first();
const words = (page, text) => page.getByText(text).filter({ visible: true }).first();

async function save(page, name, fullPage) {
  const folder = process.env.PERMITSLIP_SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`), fullPage, caret: "initial" });
}

const commands = {
  provider: (_, ...settings) => provider(...settings),
  open: async ({ page }, url) => (await page.goto(url)).status(),
  click: ({ page }, text) => page.getByText(text, { exact: true }).filter({ visible: true }).first().click(),
  fill: ({ page }, label, text) => field(page, label).fill(text),
  tick: ({ page }, label) => field(page, label).check(),
  choose: ({ page }, label, option) => field(page, label).selectOption({ label: option }),
  sees: ({ page }, text) => words(page, text).waitFor(),
  finds: ({ page }, selector) => page.locator(selector).waitFor(),
  texts: ({ page }, selector) => page.locator(selector).allInnerTexts(),
  evaluate: ({ page }, script) => page.evaluate(script),
  recognises: ({ send }, isUserVerified) => send("setUserVerified", { isUserVerified }),

  async press({ page }, key) {
    await page.waitForLoadState();
    await page.locator("fieldset:disabled").first().waitFor({ state: "detached" });
    await page.keyboard.press(key);
  },

  async signatures({ send }) {
    const { credentials } = await send("getCredentials");
    return credentials.reduce((sum, it) => sum + it.signCount, 0);
  },

  /** Makes the device one that knows a single algorithm. */
  knowsOnly: async ({ page }, algorithm) => void await page.addInitScript((algorithm) => {
    const create = navigator.credentials?.create.bind(navigator.credentials);
    if (!create) return;
    navigator.credentials.create = ({ publicKey }) => {
      const pubKeyCredParams = publicKey.pubKeyCredParams.filter((it) => it.alg === algorithm);
      return create({ publicKey: { ...publicKey, pubKeyCredParams } });
    };
  }, algorithm),

  /** What axe-core finds, and any sideways scrolling, at both widths and in both themes. */
  async inspect({ page }, name) {
    await page.locator("fieldset:disabled").first().waitFor({ state: "detached" });
    await page.evaluate(axe.source);
    const found = [];
    for (const [width, colorScheme] of [["phone", "dark"], ["phone", "light"], ["desktop", "dark"], ["desktop", "light"]]) {
      await page.setViewportSize(SIZES[width]);
      await page.emulateMedia({ colorScheme });
      // Without `preload`, axe-core needs nothing that the page's policy forbids.
      const { violations } = await page.evaluate(() => axe.run({ preload: false, resultTypes: ["violations"], rules: { "target-size": { enabled: true } } }));
      const here = violations.map((it) => `${it.id} at ${it.nodes[0].target}`);
      if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) here.push("it scrolls sideways");
      found.push(...here.map((what) => `${name}, ${width}, ${colorScheme}: ${what}`));
      await save(page, `${name}-${width}-${colorScheme}`, true);
    }
    return found;
  },

  async photograph({ page }, name) {
    await page.locator("fieldset:disabled").first().waitFor({ state: "detached" });
    await page.setViewportSize(SIZES.readme);
    await save(page, name, false);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, command, ...rest] = JSON.parse(line);
  const person = people.get(name) ?? (await arrive(name));
  let answer;
  try {
    answer = { ok: (await commands[command](person, ...rest)) ?? null };
    if (faults.length) throw new Error(faults.splice(0).join("\n"));
  } catch ({ message }) {
    const shown = await person.page.innerText("body").catch(String);
    answer = { error: `${message}\n${person.page.url()} shows:\n${shown}` };
  }
  process.stdout.write(`${JSON.stringify(answer)}\n`);
}
await browser.close();
process.exit();
