// The server's pages, used as a reviewer would.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, before, test } from "node:test";

import { Folder, HOSTILE, SHOWN, keep, launch, repository, watchedPage } from "./support.js";

let folder, browser, url, tokens;

before(async () => {
  folder = new Folder(["chain", "fan-out", "hostile", "fork", "held", "incident", "tasks", "globex-incident", "globex-held"]);
  folder.run(["import", "--tenant", "acme", join(repository, "crates/a2a/tests/data/traffic/js-to-js-jsonrpc-auth-required.har")]);
  tokens = { admin: folder.token("admin", "*"), reader: folder.token("read", "acme"), queue: folder.token("submit", "acme") };
  [url, browser] = await Promise.all([folder.serve(), launch()]);
});
after(() => Promise.all([browser?.close(), folder?.remove()]));

async function signIn(token, path = "/ui", options = {}) {
  const page = await watchedPage(browser, url, options);
  await page.goto(url + path);
  await page.getByLabel("Token").fill(token);
  await follow(page, () => page.keyboard.press("Enter"));
  return page;
}

async function follow(page, act) {
  await Promise.all([page.waitForEvent("load"), act()]);
}

async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await follow(page, () => page.keyboard.press("Enter"));
}

const click = (page, name, within = page) => follow(page, () => within.getByRole("link", { name }).first().click());
const trail = (shape, tenant = "acme") => `/ui/tenants/${tenant}/trails/${folder.trail(shape)}`;
const short = (shape) => folder.trail(shape).slice(0, 12);
const text = (page, selector = "main") => page.locator(selector).innerText();

test("from a task to its trail, the replay, the original and a bundle that verifies", async () => {
  const page = await signIn(tokens.reader);
  await search(page, "c-order");
  await click(page, short("incident"));
  await click(page, /rejected: replay/);
  assert.match(await text(page, "aside"), /https:\/\/b\.example[^]*b-1[^]*Delivered on\s+main\/c[^]*Signer's clock[^]*First seen/);
  assert.match(await text(page, "aside"), /fits the key\s+passed\s+Not already placed elsewhere\s+failed/);
  await keep(page, "trail-replay");
  const hash = await text(page, "aside h3 code");
  await click(page, hash, page.locator("aside"));
  assert.match(await text(page, "aside"), new RegExp(`${hash}\\s+accepted[^]*Delivered on\\s+main/b\\n`));

  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download the bundle").click()]);
  await download.saveAs(join(folder.path, download.suggestedFilename()));
  assert.match(folder.shell(await text(page, ".command")), new RegExp(`${folder.trail("incident")}[^]*integrity: +ok`));
  assert.deepEqual(page.faults, []);
});

test("a hop can be chosen by keyboard", async () => {
  const page = await signIn(tokens.reader, trail("incident"));
  await page.getByRole("region", { name: "Graph" }).focus();
  await page.keyboard.press("Tab");
  await follow(page, () => page.keyboard.press("Enter"));
  assert.match(await text(page, "aside h3"), /^#0 /);
  await page.waitForFunction(() => document.activeElement.id === "n0");
});

test("an admin discards a held delivery, and its reason is on record", async () => {
  const reader = await signIn(tokens.reader, "/ui/quarantine");
  assert.match(await text(reader), /waits on main\/b for its predecessor[^]*ubmitting its predecessor/);
  assert.equal(await reader.getByText("Discard").count(), 0);

  const page = await signIn(tokens.admin, "/ui/quarantine?tenant=globex");
  const held = page.locator("article", { hasText: "missing predecessor" });
  await held.getByText("Discard…").click();
  await held.getByLabel("Reason").fill("lost in the <outage>");
  await keep(page, "quarantine-discard");
  await follow(page, () => held.getByRole("button", { name: "Discard" }).click());
  assert.match(await text(page, "aside"), /discarded by admin of \*: lost in the <outage>/);
  assert.match(await text(page, "h1"), /provenance unconfirmed/);
  await page.goto(`${url}/ui/quarantine?tenant=globex`);
  assert.deepEqual([await held.count(), await page.locator("article").count()], [0, 2]);
});

test("a form on another site does nothing", async () => {
  const page = await signIn(tokens.admin, trail("held"));
  const form = `<form method=post action="${url}${trail("held")}/discard"><input name=number value=2><input name=reason value=x><button>Go</button></form>`;
  const elsewhere = createServer((_, response) => response.setHeader("content-type", "text/html").end(form));
  await once(elsewhere.listen(0, "127.0.0.1"), "listening");
  try {
    // Another port is the same site, so the browser does send the cookie.
    await page.goto(`http://127.0.0.1:${elsewhere.address().port}`);
    await follow(page, () => page.getByText("Go").click());
  } finally {
    elsewhere.close().closeAllConnections();
  }
  assert.match(await text(page), /came from another site/);
  await page.goto(`${url}${trail("held")}?hop=2`);
  assert.match(await text(page, "aside header"), /held: missing predecessor/);
});

test("a reader of one tenant sees nothing of another", async () => {
  const [reader, admin] = [await signIn(tokens.reader), await signIn(tokens.admin)];
  const theirs = new RegExp(`globex|merger|${short("globex-incident")}|${short("globex-held")}`);
  const searches = ["", "q=b-merger", `q=${short("globex-incident")}`, "q=https://b.example", "with=replay", "state=working"];
  const paths = ["/ui", "/ui/quarantine", "/ui?tenant=globex", "/ui/tenants/globex/task?id=b-merger"];
  for (const path of [...paths, trail("globex-incident", "globex"), ...searches.map((query) => `/ui/search?${query}`)]) {
    const shown = async (page) => (await page.goto(url + path)) && (await page.content()).replace(/<input[^>]*>/g, "");
    assert.doesNotMatch(await shown(reader), theirs, path);
    assert.match(await shown(admin), theirs, path);
  }
});

test("only a reader's token signs in, and signing out ends the session", async () => {
  assert.match(await (await signIn(tokens.queue)).getByRole("alert").innerText(), /role read/);
  const page = await signIn(tokens.reader);
  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite, tokens.reader.includes(cookie.value)], [true, "Lax", false]);
  await follow(page, () => page.getByText("Sign out").click());
  await keep(page, "sign-in");
  await page.context().addCookies([cookie]);
  assert.equal((await page.goto(`${url}/ui`)).status(), 401);
});

test("the overview has each kind of trouble, and a task its approval, card and links", async () => {
  const page = await signIn(tokens.reader);
  while ((await text(page)).includes("is being read")) await page.waitForTimeout(250).then(() => page.reload());
  const section = (name) => page.getByRole("region", { name });
  for (const [name, words] of [
    ["Forks", short("fork")], ["Replays", short("incident")], ["Unconfirmed branches", short("held")],
    ["Other rejections", short("chain")], ["Defects", "after TASK_STATE_COMPLETED"], ["Bursts", "25 cancellations"],
  ]) {
    assert.ok((await section(name).innerText()).includes(words), name);
  }
  await click(page, "payout", section("Defects"));
  assert.match(await text(page), /Agent Card\s+valid key card-1/);
  assert.match(await text(page, ".timeline"), /auth required[^]*approval\s+reported by finance-lead[^]*defect: completed → working/);
  assert.match(await text(page, "table"), /invoice.*Led to this\s+signed branch/);
});

test("others' text stays text", async () => {
  const page = await signIn(tokens.admin);
  const query = encodeURIComponent(HOSTILE);
  for (const path of [`/ui/search?q=${query}`, `${trail("hostile")}?hop=0`, "/ui", "/ui/quarantine", `/ui/tenants/acme/task?id=${query}`]) {
    await page.goto(url + path);
    assert.ok((await page.locator("main").textContent()).includes(SHOWN), path);
    assert.equal(await page.locator("main img, script").count(), 0, path);
  }
  assert.deepEqual(page.faults, []);
});

test("large trails fold, and any hop or branch can be reached", async () => {
  const page = await signIn(tokens.reader, trail("chain"));
  assert.match(await page.locator(".graph").textContent(), /rejected: not entitled/);
  await click(page, /more hops/);
  assert.ok((await page.locator("#n12").count()) === 1 && (await page.locator(".card").count()) < 40);
  await page.getByLabel("Go to hop").fill("7777");
  await follow(page, () => page.keyboard.press("Enter"));
  assert.match(await text(page, "aside"), /step\s+7777/);

  await page.goto(url + trail("fan-out"));
  const seen = new Set();
  for (let turn = 0; turn < 52; turn++) {
    (await page.locator(".lane .path").allTextContents()).forEach((name) => name.startsWith("main") && seen.add(name));
    await page.goto(new URL(await page.locator(".lane a").getAttribute("href"), page.url()).href);
  }
  assert.equal(seen.size, 201);
});

test("every page fits wide and light, and narrow and dark", async () => {
  const pages = {
    overview: "/ui", search: "/ui/search?q=https://b.example", troubled: "/ui/search?with=replay",
    quarantine: "/ui/quarantine", task: "/ui/tenants/acme/task?id=payout", held: trail("held"),
    "fan-out": trail("fan-out"), chain: trail("chain"), "hostile-screen": `${trail("hostile")}?hop=1#n1`,
    "fork-screen": `${trail("fork")}?hop=3#n3`,
  };
  for (const [width, colorScheme] of [[1440, "light"], [375, "dark"]]) {
    const page = await signIn(tokens.admin, "/ui", { viewport: { width, height: 800 }, colorScheme });
    for (const [name, path] of Object.entries(pages)) {
      assert.equal((await page.goto(url + path)).status(), 200, name);
      await keep(page, `${width}-${name}`);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, name);
    }
    assert.deepEqual(page.faults, []);
  }
});
