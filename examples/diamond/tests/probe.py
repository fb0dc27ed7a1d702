"""Prints what the installed Python SDK's client makes of some calls to the agent at a URL."""

import asyncio
import json
import sys
from importlib.metadata import version

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory

if version("a2a-sdk").startswith("0."):
    from a2a.client import create_text_message_object
    from a2a.types import TaskIdParams as Cancel
    from a2a.types import TaskQueryParams as Get

    BINDINGS = ["JSONRPC"]

    def connect(card, url, binding, **config):
        card.url, card.preferred_transport = f"{url}/rpc", binding
        return ClientFactory(ClientConfig(**config)).create(card)

    def message(text, task_id):
        return create_text_message_object(content=text).model_copy(update={"task_id": task_id})

    def plain(event):
        event = (event[1] or event[0]) if isinstance(event, tuple) else event
        return event.model_dump(mode="json")
else:
    from a2a.helpers import new_text_message
    from a2a.types import CancelTaskRequest as Cancel
    from a2a.types import GetTaskRequest as Get
    from a2a.types import Role, SendMessageRequest
    from google.protobuf.json_format import MessageToDict as plain

    BINDINGS = ["JSONRPC", "HTTP+JSON"]

    def connect(card, url, binding, **config):
        for interface in card.supported_interfaces:
            interface.url = f"{url}/{interface.url.rsplit('/', 1)[1]}"
        offered = any(interface.protocol_binding == binding for interface in card.supported_interfaces)
        return offered and ClientFactory(ClientConfig(supported_protocol_bindings=[binding], **config)).create(card)

    def message(text, task_id):
        return SendMessageRequest(message=new_text_message(text, task_id=task_id, role=Role.ROLE_USER))


async def show(call):
    results = []
    try:
        if hasattr(call, "__aiter__"):
            async for event in call:
                results.append(plain(event))
        else:
            results.append(plain(await call))
    except Exception as error:  # noqa: BLE001 - whatever the client raises is its result
        results.append({"error": type(error).__name__, "says": str(error)})
    print(json.dumps(results, sort_keys=True))
    return results


async def main(url, text):
    async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        for binding in BINDINGS:
            for streaming in (True, False):
                if client := connect(card, url, binding, httpx_client=http, streaming=streaming):
                    first = (await show(client.send_message(message(text, None))))[0]
                    task_id = first.get("task", first)["id"]
                    await show(client.get_task(Get(id=task_id)))
                    await show(client.send_message(message(text, task_id)))
                    await show(client.cancel_task(Cancel(id=task_id)))
                    await show(client.get_task(Get(id="missing")))
                    await show(client.send_message(message(f"fail {text}", None)))


asyncio.run(main(*sys.argv[1:]))
