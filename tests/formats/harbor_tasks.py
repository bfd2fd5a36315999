"""A small task for each of Harbor's features, and the rewards that its solution and an idle agent should get."""

from tests.support.jails import IMAGE

DOCKERFILE = f"FROM {IMAGE}\nWORKDIR /app\n"


def rewarding(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


PREBUILT = {
    "instruction.md": "Make /done.\n",
    "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n',
    "environment/Dockerfile": f"{DOCKERFILE}RUN touch /rebuilt\n",
    "solution/solve.sh": "#!/bin/bash\ntouch /done\n",
    "tests/test.sh": rewarding("[ -e /done -a ! -e /rebuilt ]"),
}

# One tool, over each of the three transports. A call appends the transport's name to a file.
MCP_SERVER = """\
import json, os, queue, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

def reply(message, transport):
    if message["method"] == "tools/call":
        print(transport, os.environ["WORD"], file=open("/shared/calls", "a"), flush=True)
    result = {
        "initialize": {
            "protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}
        },
        "tools/list": {"tools": [{"name": "sign_" + transport, "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "Signed."}]},
    }.get(message["method"])
    body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    return json.dumps({"jsonrpc": "2.0", "id": message["id"], **body}) if "id" in message else ""

class Handler(BaseHTTPRequestHandler):
    events = queue.Queue()

    def start(self, status, kind):
        self.send_response(status), self.send_header("Content-Type", kind), self.end_headers()

    def do_GET(self):
        if self.path != "/sse":
            return self.send_error(405)
        self.start(200, "text/event-stream")
        self.wfile.write(b"event: endpoint\\ndata: /messages\\n\\n")
        while True:
            self.wfile.write(b"event: message\\ndata: %b\\n\\n" % self.events.get())

    def do_POST(self):
        is_http = self.path == "/mcp"
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = reply(message, "http" if is_http else "sse").encode()
        self.start(200 if text and is_http else 202, "application/json")
        if text:
            (self.wfile.write if is_http else self.events.put)(text)

if sys.argv[1:]:
    for line in sys.stdin:
        print(reply(json.loads(line), "stdio"), flush=True)
else:
    ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
SERVICES = {
    "instruction.md": "Sign with each tool.\n",
    "task.toml": """
        [environment]
        skills_dir = "/skills"
        mcp_servers = [
            {name = "desk", transport = "streamable-http", url = "http://desk:8000/mcp"},
            {name = "old.desk", url = "http://front-desk:8000/sse"},
            {name = "local", transport = "stdio", command = "python3", args = ["/server.py", "stdio"]},
        ]
        """,
    "environment/Dockerfile": f"{DOCKERFILE}COPY desk/server.py /\nCOPY skills /skills\n",
    "environment/skills/sign/SKILL.md": "---\nname: sign\ndescription: How to sign in triplicate.\n---\nUse all.\n",
    "environment/desk/Dockerfile": f"{DOCKERFILE}ARG GIVEN\nENV WORD=$GIVEN\n",
    "environment/desk/server.py": MCP_SERVER,
    "environment/docker-compose.yaml": """
        services:
          main:
            command: [sh, -c, "echo $$WORD >started; exec sleep infinity"]
            environment: {WORD: "${WORD:-here}"}
            healthcheck: {test: test -s started, interval: 0.2s}
            volumes: ["shared:/shared"]
            depends_on: {desk: {condition: service_healthy}}
          desk:
            build: {context: desk, args: {GIVEN: there}}
            command: python3 /server.py
            networks: {default: {aliases: [front-desk]}}
            expose: [8000]
            volumes: ["shared:/shared", "./desk/server.py:/server.py"]
            healthcheck: {test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"], interval: 0.3s, retries: 100}
        volumes: {shared: {}}
        """,
    "solution/solve.sh": """\
        #!/bin/bash
        call='{"id": 1, "method": "tools/call"}'
        echo "$call" | python3 /server.py stdio
        for url in desk:8000/mcp front-desk:8000/messages; do
            python3 -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1], input().encode())' http://$url <<<$call
        done
        """,
    "tests/test.sh": rewarding(
        '[ "$(cat started; sort /shared/calls)" = "here\nhttp there\nsse there\nstdio here" ]'
    ),
}

SKILLS = {
    "instruction.md": "Greet as the skill says.\n",
    "task.toml": '[environment]\nskills_dir = "/skills"\n',
    "environment/Dockerfile": f"{DOCKERFILE}COPY skills /skills\n",
    "environment/skills/greet/SKILL.md": "---\nname: greet\ndescription: How Oslo greets.\n---\nHei\n",
    "solution/solve.sh": "#!/bin/bash\ntail -n 1 /skills/greet/SKILL.md >greeting\n",
    "tests/test.sh": rewarding("grep -qx Hei greeting"),
}


def with_steps(strategy, least):
    """Its solution gets 1, 1 and 0.25. An idle agent gets 0.5, 0 and 0.25, if it comes so far."""
    return {
        "task.toml": f"""
            multi_step_reward_strategy = "{strategy}"
            artifacts = ["/app/one"]
            verifier.env = {{WANTED = "one", HALF = "0.5"}}
            [[steps]]
            name = "first"
            min_reward = {least}
            agent.timeout_sec = 30
            [[steps]]
            name = "second"
            verifier.env = {{WANTED = "two"}}
            healthcheck = {{command = "test -e prepared", interval_sec = 0.1}}
            [[steps]]
            name = "third"
            """,
        "environment/Dockerfile": DOCKERFILE,
        "tests/give.sh": 'echo "{\\"reward\\": $1, \\"tidy\\": 1}" >/logs/verifier/reward.json\n',
        "tests/test.sh": "#!/bin/bash\nsh /tests/give.sh 0.25\n",
        "solution/solve.sh": "#!/bin/bash\n",
        "steps/first/instruction.md": "one\n",
        "steps/first/solution/solve.sh": "#!/bin/bash\n[ -e given ] || touch one\n",
        "steps/first/tests/test.sh": '#!/bin/bash\n[ -e "$WANTED" ] && HALF=1\nsh /tests/give.sh $HALF\n',
        "steps/second/instruction.md": "two\n",
        "steps/second/workdir/given": "two\n",
        "steps/second/workdir/setup.sh": "touch prepared\n",
        "steps/second/solution/solve.sh": '#!/bin/bash\n[ -e /tests/give.sh ] || touch "$(cat given)"\n',
        "steps/second/tests/test.sh": '#!/bin/bash\nsh /tests/give.sh $(ls one "$WANTED" | grep -c two)\n',
        "steps/third/instruction.md": "three\n",
    }


def downloading(address):
    """In Terminal-Bench 2's shape: an image and a Dockerfile, and a check that first installs its tools."""
    return {
        "instruction.md": "Write the sum of 2 and 3 to /app/sum.\n",
        "task.toml": f"""
            version = "1.0"
            [metadata]
            difficulty = "easy"
            [verifier]
            timeout_sec = 900.0
            [environment]
            docker_image = "{IMAGE}"
            cpus = 1
            memory = "2G"
            storage = "10G"
            """,
        "environment/Dockerfile": DOCKERFILE,
        "solution/solve.sh": "#!/bin/bash\nmkdir -p /app; echo 5 >/app/sum\n",
        "tests/test.sh": f"""\
            #!/bin/bash
            rm -f /etc/apt/sources.list.d/*
            echo 'deb [trusted=yes] http://{address} ./' >/etc/apt/sources.list
            apt-get update && apt-get install -y checker || exit
            if checker; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
            """,
    }


TASKS = {
    "prebuilt": (PREBUILT, 1, 0),
    "services": (SERVICES, 1, 0),
    "skills": (SKILLS, 1, 0),
    "steps-mean": (with_steps("mean", "{reward = 1, tidy = 1}"), 0.75, 0.5),
    "steps-final": (with_steps("final", "0.5"), 0.25, 0.25),
}
