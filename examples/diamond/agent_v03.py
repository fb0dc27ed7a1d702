"""Agent C, on a2a-sdk 0.3. It takes the arguments of agent.py, makes blocking calls, and knows only `fail`."""

import json
import sys
from typing import Any

import hopseal_sidecar
import httpx
import uvicorn
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory, create_text_message_object
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.apps import A2AStarletteApplication
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import get_text_parts, new_task

name, port, public_url, *callees = sys.argv[1:]
http = httpx.AsyncClient(transport=hopseal_sidecar.Transport(), timeout=120)  # Hopseal: calls go through the sidecar


async def ask(url: str, text: str) -> list[Any]:
    card = await A2ACardResolver(http, url).get_agent_card()
    client = ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create(card)
    events = [event async for event in client.send_message(create_text_message_object(content=text))]
    artifacts = [artifact for event in events if isinstance(event, tuple) for artifact in event[0].artifacts or []]
    return [json.loads(get_text_parts(artifact.parts)[0]) for artifact in artifacts]


class Executor(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task, text = new_task(context.message), context.get_user_input()
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await updater.start_work()
        if text.startswith("fail"):
            raise RuntimeError(text)
        tree = {"agent": name, "task": task.id, "called": [one for url in callees for one in await ask(url, text)]}
        await updater.add_artifact([Part(TextPart(text=json.dumps(tree)))], name="tree")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


card = AgentCard(
    name=name,
    description="Part of the diamond",
    version="1",
    url=f"{public_url}/rpc",
    capabilities=AgentCapabilities(streaming=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[],
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).build(rpc_url="/rpc")
app.add_middleware(hopseal_sidecar.Middleware)  # Hopseal: each call knows the request that it serves
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")
