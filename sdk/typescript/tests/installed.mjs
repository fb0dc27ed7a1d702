// Uses the installed package against a running sidecar. Arguments: a URL that it routes, and a task id.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Reporter, sidecarFetch } from "hopseal-sidecar";

for (const file of ["LICENSE-APACHE", "LICENSE-MIT", "README.md", "dist/index.d.ts"]) {
  assert.ok(readFileSync(`node_modules/hopseal-sidecar/${file}`).length > 0);
}
const [url, taskId] = process.argv.slice(2);
assert.equal((await sidecarFetch()(url)).status, 200);
await new Reporter().state(taskId, "working");
