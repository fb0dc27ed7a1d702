import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { CompactSign, compactVerify, type JWK } from "jose";

const files = process.argv.slice(2).map((path): unknown => JSON.parse(readFileSync(path, "utf8")));
const [delivery, callersKey, ownKey] = files as [{ hop: string }, JWK, JWK];
const call = await compactVerify(delivery.hop, callersKey); // throws if the signature fails
const prev: string = createHash("sha256").update(String(call.protectedHeader.prev)).update(call.payload).digest("hex");
const asked = JSON.parse(Buffer.from(call.payload).toString()) as { tenant: string; trail?: string; branch: string };

const place = { tenant: asked.tenant, trail: asked.trail ?? prev, branch: `${asked.branch}/b` };
const hop = { v: 1, iss: "https://b.example", ts: Date.now(), ...place, close: true, event: { type: "result" } };
const header = { alg: ownKey.kty === "EC" ? "ES256" : "Ed25519", typ: "hop+jws", kid: ownKey.kid, prev };
console.log(await new CompactSign(Buffer.from(JSON.stringify(hop))).setProtectedHeader(header).sign(ownKey));
