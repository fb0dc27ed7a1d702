// The report, the SVG and the Mermaid text, as a browser shows them.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";

import { Folder, SHOWN, keep, launch, watchedPage } from "./support.js";

const SHAPES = ["incident", "fork", "held", "fan-out", "chain", "hostile"];
let folder, browser;

before(async () => {
  folder = new Folder(SHAPES);
  browser = await launch();
});
after(() => Promise.all([browser?.close(), folder?.remove()]));

async function open(name, text, options) {
  writeFileSync(join(folder.path, name), text);
  const url = pathToFileURL(join(folder.path, name)).href;
  const page = await watchedPage(browser, url, options);
  await page.goto(url);
  return page;
}

const show = (shape, format) => folder.run(["show", folder.trail(shape), "--format", format]);
const report = (shape, options) => open(`${shape}.html`, folder.run(["report", folder.trail(shape), "--out", "-"]), options);

test("a report leads from a replay to its original, and loads nothing", async () => {
  const page = await report("incident");
  await page.getByRole("link", { name: "Show it" }).click();
  assert.match(await page.locator(":target").innerText(), /rejected: replay[^]*main\/c/);
  await page.locator(":target dt:text('Replay of') + dd a").click();
  assert.match(await page.locator(":target").innerText(), /accepted[^]*main\/b/);
  assert.equal(await page.evaluate(() => document.styleSheets.length), 1);
  assert.deepEqual(page.faults, []);
});

test("reports fit a narrow screen, stay small, and print on few sheets", async () => {
  for (const shape of SHAPES) {
    const page = await report(shape, { viewport: { width: 375, height: 800 }, colorScheme: "dark" });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, shape);
    assert.ok((await page.locator(".card").count()) < 40, shape);
    await keep(page, `report-${shape}-narrow-screen`);
    const kept = process.env.HOPSEAL_SCREENSHOTS;
    const pdf = await page.pdf({ format: "A4", path: kept && join(kept, `report-${shape}.pdf`) });
    assert.ok(pdf.toString("latin1").match(/\/Type \/Page\b/g).length <= 16, shape);
    await page.close();
  }
});

test("others' text stays text in a report and in SVG", async () => {
  const html = await report("hostile");
  assert.ok((await html.locator(".delivery").first().innerText()).includes(SHOWN));
  const svg = await open("hostile.svg", show("hostile", "svg"));
  assert.ok((await svg.locator(".card title").first().textContent()).includes(SHOWN));
  for (const page of [html, svg]) {
    assert.equal(await page.locator("img, script, b, parsererror").count(), 0);
    assert.deepEqual(page.faults, []);
  }
});

test("Mermaid draws every shape, and others' text stays text in it", async () => {
  const page = await watchedPage(browser, "about:blank");
  await page.addScriptTag({ path: fileURLToPath(new URL("node_modules/mermaid/dist/mermaid.min.js", import.meta.url)) });
  for (const shape of SHAPES) {
    const text = show(shape, "mermaid");
    await page.evaluate(async (text) => {
      // The setting under which Mermaid itself cleans the least.
      mermaid.initialize({ startOnLoad: false, securityLevel: "loose" });
      document.body.innerHTML = "";
      document.body.innerHTML = (await mermaid.render("drawn", text)).svg;
    }, text);
    assert.equal(await page.locator(".node").count(), text.match(/:::/g).length, shape);
    await keep(page, `mermaid-${shape}`);
  }
  const label = await page.locator(".node").first().textContent();
  // Mermaid drops the space at which it breaks a line.
  assert.ok(label.replaceAll(" ", "").includes(SHOWN.replaceAll(" ", "")), label);
  assert.equal(await page.locator("body").locator("img, script, code, i, math, .katex").count(), 0);
  assert.deepEqual(page.faults, []);
});
