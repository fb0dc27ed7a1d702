// The real binary on a folder of its own, and a real browser.
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

export const repository = fileURLToPath(new URL("../..", import.meta.url));
const built = resolve(repository, process.env.CARGO_TARGET_DIR ?? "target", "debug");

export class Folder {
  path = mkdtempSync(join(tmpdir(), "hopseal-browser-"));

  /** With these of the shapes in `tests/examples/shapes.rs` on record. */
  constructor(shapes) {
    execFileSync(join(built, "examples/shapes"), [this.path]);
    this.run(["reconcile", "--trust", "trust.json", ...shapes.map((shape) => `${shape}.jsonl`)], 1);
  }

  run(args, code = 0) {
    const run = spawnSync(join(built, "hopseal"), args, { cwd: this.path, encoding: "utf8", maxBuffer: 1 << 28 });
    if (run.status !== code) throw new Error(`hopseal ${args.join(" ")} exited ${run.status}: ${run.stderr}`);
    return run.stdout.trim();
  }

  /** Runs a command line as a page shows it. */
  shell(line) {
    const env = { ...process.env, PATH: `${built}:${process.env.PATH}` };
    return execFileSync("sh", ["-c", line], { cwd: this.path, env, encoding: "utf8" });
  }

  trail(shape) {
    const root = JSON.parse(readFileSync(join(this.path, `${shape}.jsonl`), "utf8").split("\n")[0]);
    return createHash("sha256").update("GENESIS").update(Buffer.from(root.hop.split(".")[1], "base64url")).digest("hex");
  }

  token(role, tenant) {
    return this.run(["token", "create", "--role", role, "--tenant", tenant, "--name", `${role} of ${tenant}`]);
  }

  async serve() {
    const options = { cwd: this.path, stdio: ["ignore", "pipe", "inherit"] };
    this.server = spawn(join(built, "hopseal"), ["serve", "--listen", "127.0.0.1:0", "--json"], options);
    const [line] = await once(createInterface(this.server.stdout), "line");
    return JSON.parse(line).url;
  }

  async remove() {
    if (this.server?.kill()) await once(this.server, "exit");
    rmSync(this.path, { recursive: true });
  }
}

export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath });
}

/** A page that notes in `faults` each dialog, breach of its policy, and request beyond `origin`. */
export async function watchedPage(browser, origin, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const faults = [];
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => /^data:/.test(request.url()) || request.url().startsWith(origin) || faults.push(request.url()));
  return Object.assign(page, { faults });
}

/** Keeps a screenshot, if HOPSEAL_SCREENSHOTS names a folder for them. */
export async function keep(page, name) {
  const folder = process.env.HOPSEAL_SCREENSHOTS;
  if (!folder) return;
  mkdirSync(folder, { recursive: true });
  await page.screenshot({ path: join(folder, `${name}.png`), fullPage: !name.endsWith("screen") });
}

/** `HOSTILE` of `tests/src/shapes.rs`, and how it is shown. */
export const HOSTILE = "<img src=x onerror=alert(1)>\"']]>&amp; `%%{init:{}}%%`$$x$$ fa:fa-user שלום \u202eعالم\uffff";
export const SHOWN = HOSTILE.replace("\u202e", "\\u{202e}").replace("\uffff", "\\u{ffff}");
