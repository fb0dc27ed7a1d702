"""Agents A and D, on a2a-sdk 1.x. Usage: agent.py NAME PORT PUBLIC_URL [CALLEE_URL...]

Each agent passes the message to its callees, and answers with the tree of tasks that this made. A message that starts
with `pay` goes to the first callee alone, and the last agent asks for authorization, which `approve CODE` gives.
`slow` takes its time, and `fail` raises.
"""

import asyncio
import json
import sys
from typing import Any

import hopseal_sidecar
import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Role, SendMessageRequest, TaskState
from starlette.applications import Starlette

name, port, public_url, *callees = sys.argv[1:]
http = httpx.AsyncClient(transport=hopseal_sidecar.Transport())  # Hopseal: calls go through the sidecar
http.timeout = httpx.Timeout(120)
http.headers["x-api-key"] = f"example-key-of-{name}"
reporter = hopseal_sidecar.Reporter()


async def ask(url: str, text: str, task_id: str | None) -> tuple[str, Any]:
    """The callee's task, and its answer unless it wants authorization."""
    client = await ClientFactory(ClientConfig(httpx_client=http)).create_from_url(url)
    message = new_text_message(text, task_id=task_id, role=Role.ROLE_USER)
    answer = None
    async for event in client.send_message(SendMessageRequest(message=message)):
        task_id = task_id or event.task.id
        if event.HasField("artifact_update"):
            answer = json.loads(event.artifact_update.artifact.parts[0].text)
        if event.status_update.status.state == TaskState.TASK_STATE_AUTH_REQUIRED:
            break
    return task_id or "", answer


class Executor(AgentExecutor):
    def __init__(self) -> None:
        self.waiting_for: dict[str, str] = {}

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        assert context.message
        task = context.current_task or new_task_from_user_message(context.message)
        if not context.current_task:
            await event_queue.enqueue_event(task)
        updater, text = TaskUpdater(event_queue, task.id, task.context_id), context.get_user_input()
        verb, _, rest = text.partition(" ")
        if verb == "approve" and not callees:
            await reporter.approval(task.id, "max@example.com", "payments:write", rest)
        await updater.start_work()
        if verb == "fail":
            raise RuntimeError(text)
        if verb == "slow":
            await asyncio.sleep(3)

        asked = callees[:1] if verb in ("pay", "approve") else callees
        answers = await asyncio.gather(*(ask(url, text, self.waiting_for.pop(task.id, None)) for url in asked))
        if verb == "pay":
            self.waiting_for.update((task.id, callee_task) for callee_task, _ in answers)
            await updater.requires_auth(updater.new_agent_message([new_text_part("A manager must approve.")]))
            return
        tree = {"agent": name, "task": task.id, "called": [answer for _, answer in answers]}
        await updater.add_artifact([new_text_part(json.dumps(tree))], name="tree")
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        await TaskUpdater(event_queue, context.task_id or "", context.context_id or "").cancel()


card = AgentCard(
    name=name,
    description="Part of the diamond",
    version="1",
    capabilities=AgentCapabilities(streaming=True, push_notifications=True),
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    supported_interfaces=[
        AgentInterface(url=f"{public_url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"),
        AgentInterface(url=f"{public_url}/rest", protocol_binding="HTTP+JSON", protocol_version="1.0"),
        AgentInterface(url=f"{public_url}/rpc", protocol_binding="JSONRPC", protocol_version="0.3"),
    ],
)
hooks = InMemoryPushNotificationConfigStore()
handler = DefaultRequestHandler(
    Executor(), InMemoryTaskStore(), card, push_config_store=hooks, push_sender=BasePushNotificationSender(http, hooks)
)
app = Starlette(
    routes=[
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
        *create_rest_routes(handler, path_prefix="/rest"),
    ]
)
app.add_middleware(hopseal_sidecar.Middleware)  # Hopseal: each call knows the request that it serves
uvicorn.run(app, host="127.0.0.1", port=int(port), log_level="error")
