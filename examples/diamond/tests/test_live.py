"""Agents on the official SDKs, each behind its own sidecar. The tests share one diamond."""

import asyncio
import base64
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import hopseal_sidecar
import httpx
import pytest
from a2a.client import A2AClientError, ClientConfig, ClientFactory
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest, SubscribeToTaskRequest, TaskState
from diamond import CALLEES, PYTHON_V03, agent_id, wait_until

TEXT = "the-itinerary-of-ada-lovelace"
TOKEN = "tok-4f9a1c77e2b04d5e8a31"
CODE = "code-771204-zq"
HOOK_TOKEN = "hook-secret-58c1e0"
TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
HEADERS = {"authorization": f"Bearer {TOKEN}", "traceparent": TRACEPARENT}
SUBMITTED, WORKING, AUTH, COMPLETED = (
    f"TASK_STATE_{state}" for state in ("SUBMITTED", "WORKING", "AUTH_REQUIRED", "COMPLETED")
)


def with_http(work):
    async def run():
        async with httpx.AsyncClient(timeout=120, headers=HEADERS, trust_env=False) as http:
            return await work(http)

    return asyncio.run(run())


def send(diamond, text, task_id=None):
    return with_http(lambda http: diamond.send(http, text, task_id))


def rpc(url, method, params, version="1.0"):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    response = httpx.post(f"{url}/rpc", json=request, headers={"a2a-version": version}, trust_env=False, timeout=60)
    return response.json()["result"]


def told(task):
    return json.loads(task.artifacts[0].parts[0].text)


def tasks_in(tree):
    return [(tree["agent"], tree["task"]), *(task for callee in tree["called"] for task in tasks_in(callee))]


def recorded(events, trail, branch="main"):
    """The tree of tasks, from the branches alone."""
    own = [event for event in events if event["trail"] == trail and event["branch"] == branch]
    ((signer, task_id),) = {(event["signed_by"], event["task_id"]) for event in own if event["type"] == "transition"}
    below = {event["branch"] for event in events if event["trail"] == trail}
    called = [recorded(events, trail, child) for child in sorted(below) if child.rpartition("/")[0] == branch]
    return {"agent": next(name for name in CALLEES if agent_id(name) == signer), "task": task_id, "called": called}


def assert_confirmed_and_closed(diamond, trail, branches):
    (view,) = diamond.json(f"show {trail}")
    assert view["status"] == "confirmed"
    assert [(branch["status"], branch["closed"]) for branch in view["branches"]] == [("confirmed", True)] * branches


def restart(diamond, *names):
    for name in names:
        diamond.kill(name)
        diamond.start_sidecar(name)


def test_a_diamond_is_one_confirmed_trail_whose_tasks_replay_as_their_agents_report_them(diamond):
    task = send(diamond, TEXT)
    diamond.settle()
    trail = diamond.trail_of(task.id)
    assert_confirmed_and_closed(diamond, trail, 5)
    events = [event for event in diamond.json("find") if event["trail"] == trail]
    assert recorded(events, trail) == told(task)
    assert [name for name, _ in tasks_in(told(task))] == ["a", "b", "d", "c", "d"]
    results = [event["event"] for event in events if event["type"] == "result"]
    assert len(results) == 4
    assert {result["callee_hop"] for result in results} <= {event["hash"] for event in events}
    assert {event["event"]["card"] for event in events if event["type"] == "call"} == {"unsigned"}

    for name, task_id in tasks_in(told(task)):
        method, version = ("tasks/get", "0.3") if name == "c" else ("GetTask", "1.0")
        reported = rpc(diamond.url(f"{name}-agent"), method, {"id": task_id}, version)
        (diamond.folder / "reported.json").write_text(json.dumps(reported))
        (replay,) = diamond.json(f"task {task_id} --compare reported.json")
        assert (replay["differences"], replay["states"][-1], replay["signed_by_agent"]) == ([], COMPLETED, True)

    (of_b,) = diamond.json(f"task {told(task)['called'][0]['task']}")
    assert of_b["states"] == [SUBMITTED, WORKING, COMPLETED]
    assert {(one["principal"], one["event"]["principal_basis"]) for one in of_b["transitions"]} == {
        ("agent-a", "vouched")
    }
    assert diamond.json(f"task {task.id}")[0]["transitions"][0]["event"]["principal_basis"] == "fingerprint"

    assert "reject (replay)" in diamond.redeliver(trail, "b", "c")
    assert_confirmed_and_closed(diamond, trail, 5)


def test_fifty_diamonds_at_once_under_one_trace_id_are_not_mixed_up(diamond):
    tasks = with_http(lambda http: asyncio.gather(*(diamond.send(http, TEXT) for _ in range(50))))
    diamond.settle()
    events = diamond.json("find")
    trails = {event["task_id"]: event["trail"] for event in events if event["traceparent"] == TRACEPARENT}
    views = {view["trail"]: view for view in diamond.json("show --all")}
    assert len({trails[task.id] for task in tasks}) == 50
    for task in tasks:
        assert recorded(events, trails[task.id]) == told(task)
        assert views[trails[task.id]]["status"] == "confirmed"


def test_auth_required_is_linked_up_through_two_agents_with_the_approval_as_its_own_record(diamond):
    asked = send(diamond, f"pay {TEXT}")
    assert asked.status.state == TaskState.TASK_STATE_AUTH_REQUIRED
    done = send(diamond, f"approve {CODE}", asked.id)
    diamond.settle()
    a, b, d = (diamond.json(f"task {task_id}")[0] for _, task_id in tasks_in(told(done)))
    for caller, callee in ((a, b), (b, d)):
        links = [link for link in caller["links"] if link["task_id"] == callee["task_id"]]
        assert [(link["relation"], link["basis"], link["passes_auth_upstream"]) for link in links] == [
            ("after", "branch", True)
        ]
    assert a["states"] == [AUTH, COMPLETED]
    assert b["states"] == d["states"] == [SUBMITTED, WORKING, AUTH, WORKING, COMPLETED]
    (approval,) = [event["event"] for event in d["timeline"] if event["type"] == "approval"]
    assert (approval["scope"], approval["principal_basis"]) == ("payments:write", "vouched")
    assert approval["principal"].startswith("pseudonym:") and "inferred" not in approval
    assert d["findings"] == []

    first, second = (one["trail"] for one in a["transitions"])
    assert_confirmed_and_closed(diamond, first, 3)
    assert_confirmed_and_closed(diamond, second, 3)
    (resume,) = [event["event"] for event in a["timeline"] if "resumes" in event["event"]]
    assert resume["resumes"] in diamond.json(f"show {first}")[0]["branches"][0]["hops"]


def test_a_sidecar_killed_in_mid_stream_forks_nothing_and_loses_nothing_that_it_passed_on(diamond):
    async def stream(http):
        client = await ClientFactory(ClientConfig(httpx_client=http)).create_from_url(diamond.url("a"))
        request = SendMessageRequest(message=new_text_message(f"slow {TEXT}", role=Role.ROLE_USER))
        with pytest.raises(A2AClientError):
            async for event in client.send_message(request):
                if event.status_update.status.state == TaskState.TASK_STATE_WORKING:
                    task_id = event.status_update.task_id
                    restart(diamond, "a")
        assert diamond.json(f"task {task_id} --data a")[0]["states"] == [SUBMITTED, WORKING]
        # The agent works on, and calls the others under a handle from before the kill.
        events = [event async for event in client.subscribe(SubscribeToTaskRequest(id=task_id))]
        return json.loads(events[-2].artifact_update.artifact.parts[0].text)

    tree = with_http(stream)
    diamond.settle()
    trail = diamond.trail_of(tree["task"])
    assert diamond.json(f"task {tree['task']}")[0]["states"] == [SUBMITTED, WORKING, COMPLETED]
    assert_confirmed_and_closed(diamond, trail, 5)
    assert recorded(diamond.json("find"), trail) == tree


def test_the_spool_outlasts_the_servers_absence_and_a_kill(diamond):
    diamond.kill("server")
    task = send(diamond, TEXT)
    restart(diamond, "b")
    metrics = httpx.get(f"{diamond.url('b-local')}/metrics", trust_env=False).text
    assert int(re.search(r"^hopseal_sidecar_spool_backlog (\d+)", metrics, re.MULTILINE)[1]) > 0
    diamond.start_server()
    diamond.settle()
    assert_confirmed_and_closed(diamond, diamond.trail_of(task.id), 5)


def test_a_webhook_is_recorded_before_it_is_sent(diamond):
    pushed = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            update = body.get("statusUpdate") or body.get("task")
            if update:
                (replay,) = diamond.json(f"task {update.get('taskId') or update['id']} --data d")
                ours = [name for name in self.headers if name.lower().startswith("hopseal")]
                pushed.append((update["status"]["state"], update["status"]["state"] in replay["states"], ours))
            self.send_response(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", diamond.ports["hook"]), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hook = {"url": f"{diamond.url('hook')}/hook", "token": HOOK_TOKEN}
        message = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": f"slow {TEXT}"}]}
        configuration = {"returnImmediately": True, "taskPushNotificationConfig": hook}
        task = rpc(diamond.url("d"), "SendMessage", {"message": message, "configuration": configuration})["task"]
        wait_until("the webhooks", lambda: len(pushed) == 3)
        server.shutdown()
    assert pushed == [(state, True, []) for state in (SUBMITTED, WORKING, COMPLETED)]
    diamond.settle()
    assert_confirmed_and_closed(diamond, diamond.trail_of(task["id"]), 1)
    assert diamond.json(f"task {task['id']}")[0]["transitions"][-1]["event"]["channel"] == "webhook"


def test_the_python_package_reports_states_and_actions_and_raises_on_a_bad_report(diamond):
    async def report():
        reporter = hopseal_sidecar.Reporter(diamond.address("d-local"))
        await reporter.state("unseen", "working")
        await reporter.action("unseen", "charge_card", TEXT)
        await reporter.state("unseen", COMPLETED)
        with pytest.raises(hopseal_sidecar.ReportError, match="400"):
            await reporter.state("unseen", "napping")
        with pytest.raises(hopseal_sidecar.ReportError, match="Hopseal-Context"):
            await reporter.principal("ada@example.com")
        await reporter.aclose()

    asyncio.run(report())
    (replay,) = diamond.json("task unseen --data d")
    assert [event["type"] for event in replay["timeline"]] == ["transition", "action", "transition"]


def test_the_typescript_package_reports_and_rejects_on_a_bad_report(diamond):
    script = """
        import assert from "node:assert";
        import { TaskState } from "@a2a-js/sdk";
        import { Reporter, ReportError } from "hopseal-sidecar";
        const reporter = new Reporter(process.argv[1]);
        await reporter.state("unseen-js", TaskState.TASK_STATE_AUTH_REQUIRED, "why");
        await reporter.approval("unseen-js", { person: "max@example.com" }, "refunds", "code");
        await reporter.action("unseen-js", "refund");
        await reporter.state("unseen-js", "completed");
        await assert.rejects(reporter.state("unseen-js", "napping"), ReportError);
    """
    command = ["node", "--input-type=module", "-e", script, diamond.address("b-local")]
    subprocess.run(command, cwd=Path(__file__).parent, check=True, timeout=60)
    (replay,) = diamond.json("task unseen-js --data b")
    assert [event["type"] for event in replay["timeline"]] == ["transition", "approval", "action", "transition"]
    assert (replay["states"], replay["findings"]) == ([AUTH, COMPLETED], [])


CLIENTS = {"py": [sys.executable, "probe.py"], "py03": [PYTHON_V03, "probe.py"], "js": ["node", "probe.mjs"]}
PAIRS = [("py", "b"), ("py", "c"), ("py", "d"), ("js", "b"), ("js", "c"), ("js", "d"), ("py03", "c"), ("py03", "d")]


@pytest.mark.parametrize(("client", "agent"), PAIRS)
def test_official_clients_get_the_same_results_with_and_without_the_sidecar(diamond, client, agent):
    def results(url):
        command = [*CLIENTS[client], url, TEXT]
        printed = subprocess.check_output(command, cwd=Path(__file__).parent, text=True, timeout=120)
        ids_and_times = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\dT[\d:.]+"
        return re.sub(ids_and_times, "", printed).replace(url, "").splitlines()

    direct = results(diamond.url(f"{agent}-agent"))
    assert results(diamond.url(agent)) == direct
    assert len(direct) >= 12 and sum('"error"' in line for line in direct) >= 4
    if agent == "c":
        assert re.search("incomplete chunked read|terminated", direct[5]), "its stream breaks when the agent raises"


def test_with_a_partner_that_withholds_its_log_our_branch_is_confirmed_and_the_join_is_not(diamond):
    diamond.partner = "c"
    try:
        restart(diamond, "a", "c")
        task = send(diamond, TEXT)
        diamond.settle()
    finally:
        diamond.partner = None
        restart(diamond, "a", "c")
    (view,) = diamond.json(f"show {diamond.trail_of(task.id)}")
    branches = {re.sub(r"-\d+", "", branch["branch"]): branch for branch in view["branches"]}
    assert (branches["main"]["status"], branches["main"]["closed"]) == ("confirmed", True)
    assert branches["main/b"]["status"] == branches["main/b/d"]["status"] == "confirmed"
    assert branches["main/join"]["status"] == "provenance_unconfirmed"
    assert [held["reason"] for held in branches["main/join"]["held"]] == ["missing_join"]
    assert branches["main/c"]["hops"] == []
    assert diamond.json(f"task {task.id}")[0]["states"] == [COMPLETED]

    diamond.hopseal("export --data c-partner --tenant acme --out partner.jsonl")
    diamond.hopseal(f"merge partner.jsonl --key {diamond.hopseal('key --data c-partner')}")
    # The five tasks, our join of C, and its join of D.
    assert_confirmed_and_closed(diamond, view["trail"], 7)


def test_the_set_up_checks_out_and_a_route_to_the_wrong_agent_does_not(diamond):
    checks = diamond.json("proxy --config a.toml --trust trust.json --data a --check")
    assert {check["subject"].split()[0] for check in checks} == {"key", "upstream", "route", "server"}
    wrong = f"--route {diamond.url('d')}={agent_id('b')}"
    checks = diamond.json(f"proxy --config a.toml --trust trust.json --data a --check {wrong}", code=1)
    assert [agent_id("d") in check["detail"] for check in checks if check["outcome"] == "fault"] == [True]


def test_no_credential_or_body_is_in_a_store_or_a_log_and_every_store_verifies(diamond):
    send(diamond, TEXT)
    send(diamond, f"approve {CODE}", send(diamond, f"pay {TEXT}").id)
    diamond.settle()
    texts = [(diamond.folder / f"{place}.log").read_bytes() for place in ["server", *CALLEES]]
    for data in ["hopseal-data", *CALLEES]:
        assert diamond.json(f"verify --data {data}")[0]["ok"]
        assert all(view["status"] != "forked" for view in diamond.json(f"show --all --data {data}"))
        # The store is compressed and hops are in base64, so its bytes alone would prove little.
        diamond.hopseal(f"export --data {data} --tenant acme --out {data}.jsonl")
        bundle = (diamond.folder / f"{data}.jsonl").read_bytes()
        payloads = re.findall(rb'"hop":"[\w-]+\.([\w-]+)\.', bundle)
        texts += [bundle, *(base64.urlsafe_b64decode(payload + b"==") for payload in payloads)]
        texts += [path.read_bytes() for path in (diamond.folder / data).rglob("*") if path.is_file()]
    assert any(b'"type":"approval"' in text for text in texts)
    for secret in (TEXT, TOKEN, CODE, HOOK_TOKEN, "example-key-of", "max@example.com", "A manager must", "; key="):
        assert not any(secret.encode() in text for text in texts), secret
