"""A calls B and C, which both call D. Each has a sidecar and a key of its own, and all record into one server."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import httpx
from a2a.client import ClientConfig, ClientFactory
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest, Task

HERE = Path(__file__).resolve().parent
HOPSEAL = os.environ["HOPSEAL"]
PYTHON_V03 = str(Path(sys.prefix).with_name("py03") / "bin/python")
CALLEES = {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": []}
PROGRAMS = {
    "a": [sys.executable, f"{HERE}/agent.py"],
    "b": ["node", f"{HERE}/dist/agent.js"],
    "c": [PYTHON_V03, f"{HERE}/agent_v03.py"],
    "d": [sys.executable, f"{HERE}/agent.py"],
}


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 90
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.05)


def agent_id(name: str) -> str:
    return f"https://{name}.example"


class Diamond(ExitStack):
    """Runs in `folder`. A partner records only into its own data folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.partner: str | None = None
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        places = ["server", "hook", *(f"{name}{role}" for name in CALLEES for role in ("", "-agent", "-local"))]
        with ExitStack() as taken:
            sockets = {place: taken.enter_context(socket.create_server(("127.0.0.1", 0))) for place in places}
            self.ports: dict[str, int] = {place: free.getsockname()[1] for place, free in sockets.items()}

    def address(self, place: str) -> str:
        return f"127.0.0.1:{self.ports[place]}"

    def url(self, place: str) -> str:
        return f"http://{self.address(place)}"

    def hopseal(self, command: str, code: int = 0) -> str:
        arguments = [HOPSEAL, *command.split()]
        done = subprocess.run(arguments, cwd=self.folder, capture_output=True, text=True, timeout=90, check=False)
        if done.returncode != code:
            raise RuntimeError(f"hopseal {command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def json(self, command: str, code: int = 0) -> list[Any]:
        return [json.loads(line) for line in self.hopseal(f"{command} --json", code).splitlines()]

    def start(self) -> None:
        for name in CALLEES:
            (self.folder / f"{name}.pub").write_text(self.hopseal(f"keygen --kid {name}-1 --out {name}.key"))
            self.hopseal(f"trust add --trust trust.json --agent {agent_id(name)} --tenant acme --key {name}.pub")
        (self.folder / "token").write_text(self.hopseal("token create --role submit --tenant acme"))
        self.start_server()
        for name, program in PROGRAMS.items():
            arguments = [name, str(self.ports[f"{name}-agent"]), self.url(name), *map(self.url, CALLEES[name])]
            self.spawn(f"{name}-agent", program + arguments, HOPSEAL_SIDECAR=self.address(f"{name}-local"))
            self.start_sidecar(name)
        for name in CALLEES:
            self.wait_for(f"{name}-agent")

    def start_server(self) -> None:
        self.spawn("server", [HOPSEAL, "serve", "--trust", "trust.json", "--listen", self.address("server")])
        self.wait_for("server")

    def start_sidecar(self, name: str) -> None:
        settings = [
            f'agent = "{agent_id(name)}"',
            f'key = "{name}.key"',
            'tenant = "acme"',
            f'listen = "{self.address(name)}"',
            f'upstream = "{self.url(f"{name}-agent")}"',
            f'local = "{self.address(f"{name}-local")}"',
        ]
        if name != self.partner:
            settings += ["[server]", f'url = "{self.url("server")}"', 'token_file = "token"']
        for callee in CALLEES[name]:
            settings += ["[[routes]]", f'url = "{self.url(callee)}"', f'agent = "{agent_id(callee)}"']
            settings += [f"same_instance = {json.dumps(self.partner not in (name, callee))}"]
        if not CALLEES[name]:
            settings += ["[[routes]]", f'url = "{self.url("hook")}"']
        (self.folder / f"{name}.toml").write_text("\n".join(settings))
        data = f"{name}-partner" if name == self.partner else name
        self.spawn(name, [HOPSEAL, "proxy", "--config", f"{name}.toml", "--trust", "trust.json", "--data", data])
        self.wait_for(f"{name}-local")

    def spawn(self, place: str, command: list[str], **variables: str) -> None:
        log = self.enter_context((self.folder / f"{place}.log").open("ab"))
        process = subprocess.Popen(command, cwd=self.folder, env=os.environ | variables, stdout=log, stderr=log)
        self.processes[place] = self.enter_context(process)
        self.callback(process.kill)

    def kill(self, place: str) -> None:
        self.processes[place].kill()
        self.processes[place].wait()

    def wait_for(self, place: str) -> None:
        owner = place.removesuffix("-local")

        def listens() -> bool:
            if self.processes[owner].poll() is not None:
                raise RuntimeError(f"{owner} ended:\n{(self.folder / f'{owner}.log').read_text()}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.ports[place])) == 0

        wait_until(place, listens)

    def settle(self) -> None:
        """Waits until the server has all that the sidecars have."""
        with httpx.Client(trust_env=False) as http:
            urls = [f"{self.url(f'{name}-local')}/metrics" for name in CALLEES]
            wait_until("the spools", lambda: all("spool_backlog 0\n" in http.get(url).text for url in urls))

    async def send(self, http: httpx.AsyncClient, text: str, task_id: str | None = None) -> Task:
        """A blocking call to A."""
        client = await ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create_from_url(self.url("a"))
        request = SendMessageRequest(message=new_text_message(text, task_id=task_id, role=Role.ROLE_USER))
        return [event.task async for event in client.send_message(request)][-1]

    def trail_of(self, task_id: str) -> str:
        return str(self.json(f"task {task_id}")[0]["transitions"][0]["trail"])

    def redeliver(self, trail: str, source: str, target: str) -> str:
        """Puts the first hop of one agent's branch on another's, as a confused broker would. Gives the decision."""
        (view,) = self.json(f"show {trail}")
        branch = {entry["entitled"][0]: entry["branch"] for entry in view["branches"]}
        bundle = f"{trail}.jsonl"
        self.hopseal(f"export --tenant acme --trail {trail} --out {bundle}")
        lines = map(json.loads, (self.folder / bundle).read_text().splitlines())
        deliveries = (line.get("record", {}).get("body", {}).get("delivery", {}) for line in lines)
        hop = next(delivery["hop"] for delivery in deliveries if delivery.get("branch") == branch[agent_id(source)])
        (self.folder / "redelivered.jsonl").write_text(json.dumps({"branch": branch[agent_id(target)], "hop": hop}))
        return self.hopseal("reconcile redelivered.jsonl", code=1)


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Diamond(Path(folder)) as diamond:
        diamond.start()
        async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
            task = await diamond.send(http, "plan the trip")
        diamond.settle()
        trail = diamond.trail_of(task.id)
        print(f"What the agents say happened:\n{task.artifacts[0].parts[0].text}\n")
        print(f"The trail:\n{diamond.hopseal(f'show {trail}')}")
        print(f"A's task, from the log alone:\n{diamond.hopseal(f'task {task.id}')}")
        print(f"B's hop, redelivered to C's branch:\n{diamond.redeliver(trail, 'b', 'c')}")
        print(f"Coverage:\n{diamond.hopseal('coverage')}")


if __name__ == "__main__":
    asyncio.run(main())
