/**
 * Links an A2A agent's calls and reports to its Hopseal sidecar.
 *
 *     app.use(hopseal.middleware);
 *     new JsonRpcTransportFactory({ fetchImpl: hopseal.sidecarFetch() });
 *
 * The sidecar's loopback address comes from HOPSEAL_SIDECAR, unless one is given.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import type { IncomingMessage } from "node:http";

/** Someone for whom the agent vouches. A person is stored as a pseudonym. */
export type Identity = { person: string } | { service: string };

const CONTEXT = "hopseal-context";
const REPORT_TIMEOUT_MS = 30_000;
const handles = new AsyncLocalStorage<string | undefined>();

/** The handle of the request being served. Keep it with work that goes through a queue. */
export function current(): string | undefined {
  return handles.getStore();
}

/** Puts the calls and reports that `work` leads to down to the request with this handle. */
export function attached<T>(handle: string | undefined, work: () => T): T {
  return handles.run(handle, work);
}

/** Express or Connect middleware that attaches each request's handle to all that is done for it. */
export function middleware(request: Pick<IncomingMessage, "headers">, _response: unknown, next: () => void): void {
  const handle = request.headers[CONTEXT];
  attached(typeof handle === "string" ? handle : undefined, next);
}

/** A `fetch` that goes through the sidecar, which makes the real connection. It follows no redirect. */
export function sidecarFetch(sidecar?: string): typeof fetch {
  const url = address(sidecar);
  return async (input, init) => {
    const request = new Request(input, init);
    const headers = withHandle(request.headers);
    headers.set("hopseal-target", request.url);
    const body = request.body && (await request.arrayBuffer());
    // A request's own signal stops following the caller's once the request is collected.
    const signal = init?.signal ?? (input instanceof Request ? input.signal : null);
    // Following a redirect from here would go past the sidecar, and take the handle along.
    return fetch(url, { method: request.method, headers, body, signal, redirect: "manual" });
  };
}

/** A report wasn't recorded. */
export class ReportError extends Error {
  override name = "ReportError";
}

/** Tells the sidecar what never crosses the wire. Each call resolves once that is on disk. */
export class Reporter {
  readonly #url: URL;

  constructor(sidecar?: string) {
    this.#url = new URL("/v1/reports", address(sidecar));
  }

  /** The task is in this state, in any of A2A's spellings or by its number. Report it before publishing it. */
  state(taskId: string, state: string | number, message?: string): Promise<void> {
    return this.#send({ type: "state", task_id: taskId, state: String(state), message });
  }

  /** The agent did something for the task. Only a digest of the content is kept. */
  action(taskId: string, name: string, content?: string): Promise<void> {
    return this.#send({ type: "action", task_id: taskId, name, content });
  }

  /** The approver let the task go on within the scope. Only a digest of the evidence is kept. */
  approval(taskId: string, approver: Identity, scope: string, evidence: string): Promise<void> {
    return this.#send({ type: "approval", task_id: taskId, approver, scope, evidence });
  }

  /** The agent has authenticated the current request's caller. */
  principal(caller: Identity): Promise<void> {
    return this.#send({ type: "principal", caller });
  }

  async #send(report: object): Promise<void> {
    const headers = withHandle(new Headers({ "content-type": "application/json" }));
    const request = { method: "POST", headers, body: JSON.stringify(report) };
    const response = await fetch(this.#url, { ...request, signal: AbortSignal.timeout(REPORT_TIMEOUT_MS) }).catch(
      (cause: unknown) => {
        throw new ReportError(`the sidecar at ${this.#url.origin} didn't answer`, { cause });
      },
    );
    if (!response.ok) {
      throw new ReportError(`the sidecar answered ${response.status}: ${await response.text()}`);
    }
  }
}

function withHandle(given: Headers): Headers {
  const headers = new Headers(given);
  const handle = current();
  if (handle) {
    headers.set(CONTEXT, handle);
  } else {
    headers.delete(CONTEXT);
  }
  return headers;
}

function address(given = process.env.HOPSEAL_SIDECAR): URL {
  if (!given) {
    throw new TypeError("set HOPSEAL_SIDECAR to the sidecar's --local address, such as 127.0.0.1:7412");
  }
  return new URL(given.includes("://") ? given : `http://${given}`);
}
