import { createHash } from "node:crypto";
import type { JetStreamClient } from "@nats-io/jetstream";

export async function publish(jetstream: JetStreamClient, branch: string, hop: string): Promise<void> {
  const isLong = branch.length > 3072;
  const subject = isLong ? `long.${createHash("sha256").update(branch).digest("hex")}` : branch.replaceAll("/", ".");
  await jetstream.publish(`hopseal.${subject}`, isLong ? JSON.stringify({ branch, hop }) : hop); // throws unless stored
}
