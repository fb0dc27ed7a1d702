cat >agent.py <<'EOF'
import http.server, json

class Agent(http.server.BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.answer({"name": "a", "supportedInterfaces": [{"url": "http://127.0.0.1:8000"}]})

    def do_POST(self):
        self.answer({"task": {"id": "t-1", "contextId": "c-1", "status": {"state": "TASK_STATE_COMPLETED"}}})

server = http.server.HTTPServer(("127.0.0.1", int("127.0.0.1:9000".split(":")[1])), Agent)
print("ready", flush=True)
server.serve_forever()
EOF
in_background python3 agent.py
swap=([TASK_ID]=t-1 [https://agents.example]=http://127.0.0.1:9000)
export HOPSEAL_SERVE_LISTEN=127.0.0.1:7411

before() {
    case $1 in
    *TASK_ID*) curl --request POST http://127.0.0.1:8000/message:send ;;
    *--local*) stop_last ;;
    esac
}
# prints: signed by the agent
# prints: the agent calls and reports through
