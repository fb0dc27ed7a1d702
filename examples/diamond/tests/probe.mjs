// Prints what the JavaScript SDK's client makes of some calls to the agent at a URL.

import { CancelTaskRequest, GetTaskRequest, SendMessageRequest } from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver } from "@a2a-js/sdk/client";
import { JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [url, text] = process.argv.slice(2);
const legacyCompat = { enabled: true };
const message = (text, taskId) =>
  SendMessageRequest.fromJSON({ message: { messageId: crypto.randomUUID(), role: 1, taskId, parts: [{ text }] } });

async function show(call) {
  const results = [];
  try {
    for await (const result of call instanceof Promise ? [call] : call) results.push(result);
  } catch (error) {
    results.push({ error: error.name, says: error.message });
  }
  console.log(JSON.stringify(results));
  return results;
}

const card = await new DefaultAgentCardResolver({ legacyCompat }).resolve(url);
for (const offered of card.supportedInterfaces) offered.url = url + new URL(offered.url).pathname;
for (const transport of [new JsonRpcTransportFactory({ legacyCompat }), new RestTransportFactory()]) {
  if (!card.supportedInterfaces.some((offered) => offered.protocolBinding === transport.protocolName)) continue;
  const cardResolver = new DefaultAgentCardResolver({ legacyCompat });
  const client = await new ClientFactory({ transports: [transport], cardResolver }).createFromAgentCard(card);
  for (const send of ["sendMessageStream", "sendMessage"]) {
    const [first] = await show(client[send](message(text)));
    const id = first.id ?? first.payload.value.id;
    await show(client.getTask(GetTaskRequest.fromJSON({ id })));
    await show(client[send](message(text, id)));
    await show(client.cancelTask(CancelTaskRequest.fromJSON({ id })));
    await show(client.getTask(GetTaskRequest.fromJSON({ id: "missing" })));
    await show(client[send](message(`fail ${text}`)));
  }
}
