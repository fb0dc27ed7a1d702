// Agent B, on @a2a-js/sdk. It takes the arguments of agent.py, and calls its one callee over REST.

import { randomUUID } from "node:crypto";
import { AgentCard, SendMessageRequest, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, RestTransportFactory } from "@a2a-js/sdk/client";
import { AgentEvent, type AgentExecutor, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";
import * as hopseal from "hopseal-sidecar";

const [name, port, publicUrl, callee] = process.argv.slice(2);
const fetchImpl = hopseal.sidecarFetch(); // Hopseal: calls go through the sidecar
const reporter = new hopseal.Reporter();
const clients = new ClientFactory({
  transports: [new RestTransportFactory({ fetchImpl })],
  cardResolver: new DefaultAgentCardResolver({ fetchImpl }),
});
const waitingFor = new Map<string, string>();

function message(role: string, text: string, taskId?: string): object {
  return { messageId: randomUUID(), role, taskId, parts: [{ text }] };
}

/** The callee's task, and its answer unless it wants authorization. */
async function ask(text: string, taskId?: string): Promise<{ id: string; answer?: unknown }> {
  const client = await clients.createFromUrl(callee);
  const request = SendMessageRequest.fromJSON({ message: message("ROLE_USER", text, taskId) });
  const result: { id: string; answer?: unknown } = { id: taskId ?? "" };
  for await (const { payload } of client.sendMessageStream(request)) {
    if (payload?.$case === "task") {
      result.id = payload.value.id;
    } else if (payload?.$case === "artifactUpdate") {
      result.answer = JSON.parse(payload.value.artifact?.parts[0].content?.value);
    }
  }
  return result;
}

const executor: AgentExecutor = {
  async execute({ taskId, contextId, task, userMessage }, bus): Promise<void> {
    const text = String(userMessage.parts[0].content?.value);
    const set = (state: TaskState, says?: string): void => {
      const status = { state, timestamp: new Date().toISOString(), message: says && message("ROLE_AGENT", says) };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
    };
    const status = { state: TaskState.TASK_STATE_SUBMITTED };
    bus.publish(AgentEvent.task(task ?? Task.fromJSON({ id: taskId, contextId, status })));
    set(TaskState.TASK_STATE_WORKING);
    if (text.startsWith("fail")) {
      throw new Error(text);
    }

    const { id, answer } = await ask(text, waitingFor.get(taskId));
    if (text.startsWith("pay")) {
      waitingFor.set(taskId, id);
      return set(TaskState.TASK_STATE_AUTH_REQUIRED, "A manager must approve.");
    }
    const parts = [{ text: JSON.stringify({ agent: name, task: taskId, called: [answer] }) }];
    const artifact = { artifactId: "tree", name: "tree", parts };
    bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact })));
    set(TaskState.TASK_STATE_COMPLETED);
  },
  cancelTask: () => Promise.reject(new Error("tasks run to their end")),
};

const card = AgentCard.fromJSON({
  name,
  description: "Part of the diamond",
  version: "1",
  capabilities: { streaming: true },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  supportedInterfaces: [
    { url: `${publicUrl}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
    { url: `${publicUrl}/rest`, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
  ],
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);
const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
const app = express();
app.use(hopseal.middleware); // Hopseal: each call knows the request that it serves
app
  .use(async (request, _response, next) => {
    if (request.headers["x-api-key"] === "example-key-of-a" && request.method === "POST") {
      await reporter.principal({ service: "agent-a" });
    }
    next();
  })
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/rpc", jsonRpcHandler(options))
  .use("/rest", restHandler(options))
  .listen(Number(port), "127.0.0.1");
