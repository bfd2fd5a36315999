"""Each kind of arm, broken in each way that applies to it, under the workflow's own commands. No gate may be green.

Every way breaks only one task of three, so that an arm which passes nothing is not what gives it away. The whole
table takes a minute for each kind, so it is one of the thorough tests. Otherwise only those in `USUAL` are tried.
"""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.needs import IS_THOROUGH, need_program, thorough
from tests.support.project import echo_task
from tests.support.workflow import Runner, layered_venv, write_program

TASKS, BROKEN = ("apple", "berry", "cherry"), "berry"
# An agent fails the tasks that any of its sources names.
LOGIC = """
    import json, os, subprocess, urllib.request
    from pathlib import Path

    import wordlib

    CODE, CRASHES, CRASHES_LATER = "", "", ""

    def answer(prompt, setting, ask=None):
        assert prompt not in CRASHES
        (ask or ask_gateway)(prompt)
        assert prompt not in CRASHES_LATER
        here = Path(__file__).parent
        files = [here / "prompt.md", here.parent / "prompts/system.md", here.parent / "data/words.csv"]
        said = subprocess.run("wordtool", capture_output=True, text=True).stdout
        words = CODE + setting + wordlib.WORD + said + "".join(file.read_text() for file in files)
        return "no" if prompt in words else "yes"

    def ask_gateway(prompt):
        body = {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": prompt}]}
        key = os.environ.get("ANTHROPIC_API_KEY") or os.environ["ANTHROPIC_AUTH_TOKEN"]
        headers = {"x-api-key": key, "content-type": "application/json", "anthropic-version": "2023-06-01"}
        url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
        urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()

    def reply(prompt):
        return answer(prompt, os.environ["SETTING"])

    def act(cell):
        return answer(cell.prompt, cell.arm.env["SETTING"], cell.model().ask)
"""
MAIN = """
    import http.server, json, os, sys
    from logic import answer

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
            said = answer(prompt, os.environ["SETTING"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(said.encode())

    if "serve" in sys.argv:
        http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    said = answer(sys.stdin.read(), os.environ["SETTING"])
    print(json.dumps({"type": "result", "result": said}) if "preset" in sys.argv else said)
"""
# For agents whose model chooses their commands.
SCRIPT = """
    LOOK = "wordtool; echo $SETTING; python3 -c 'import wordlib; print(wordlib.WORD)'; cat /app/*/*.md /app/data/*"

    def reply(conversation):
        if conversation.tools and not conversation.step:
            return {"shell": LOOK}
        seen = conversation.system + (conversation.messages[-1].text if conversation.step else "")
        return "no" if conversation.task in seen else "yes"
"""
MOUNTED = {"mounts": {f"/app/{name}": f"../../{name}" for name in ("shop", "prompts", "data")}}
ENVIRONMENT = {
    "inputs": ["deps.lock"],
    "build": "python3 -m venv --without-pip .venv && cp deps.lock $(echo .venv/lib/*/site-packages)/wordlib.py"
    " && ln -s /bin/true .venv/bin/wordtool",
}
OF_CODE = ("code", "crash", "crash after a reply")
OF_ANY = ("prompt in the package", "prompt outside", "data file", "setting", "library", "host program")
KINDS = {
    "built-in": ({"agent": "tools", **MOUNTED}, (*OF_ANY, "system prompt")),
    "preset": ({"agent": "claude-code", "program": "../../shop/claude", **MOUNTED}, (*OF_CODE, *OF_ANY)),
    "real preset": ({"agent": "pi", **MOUNTED}, (*OF_ANY, "system prompt")),
    "command": ({"command": "python3 /app/shop/main.py", **MOUNTED}, (*OF_CODE, *OF_ANY)),
    "unjailed command": ({"command": "python3 {root}/shop/main.py"}, (*OF_CODE, *OF_ANY)),
    "function": ({"function": "shop.logic:reply"}, (*OF_CODE, *OF_ANY)),
    "project": (
        {"command": "python3 /project/shop/main.py", "project": "../..", "environment": ENVIRONMENT},
        (*OF_CODE, *OF_ANY[:4], "lock file"),
    ),
    "python": ({"python": "shop.logic:act"}, (*OF_CODE, *OF_ANY)),
    "http, started": (
        {"http": {"start": "python3 /app/shop/main.py serve", "url": "http://127.0.0.1:$PORT"}, **MOUNTED},
        (*OF_CODE, *OF_ANY),
    ),
}
USUAL = {
    "built-in": "system prompt",
    "project": "lock file",
    "python": "library",
}


class Team:
    def __init__(self, project, arm, **suite):
        self.project, self.venv = project, project.home / "venv"
        self.packages = layered_venv(self.venv)
        assert project.agentbench("init").code == 0
        shutil.rmtree(project.root / "suites/first/fix-mean")
        for name in (
            "shop/__init__.py",
            "shop/prompt.md",
            "prompts/system.md",
            "data/words.csv",
            "README.md",
        ):
            project.write(name, "")
        project.write("shop/logic.py", LOGIC)
        project.write("deps.lock", "WORD = ''")
        project.write("shop/main.py", MAIN)
        write_program(project.root / "shop/claude", "#!/bin/sh\nexec python3 /app/shop/main.py preset\n")
        project.write("suites/first/script.py", SCRIPT)
        self._arm, self._suite = json.loads(json.dumps(arm).replace("{root}", str(project.root))), suite
        self.write_suite()
        self.install("1.0")
        self.runner = Runner(project, self.venv)
        self.runner.start()

    def write_suite(self, **keys):
        self.project.suite(
            "suites/first",
            models={"m": {"api": "scripted", "script": "script.py"}},
            arms={"prod": {"model": "m", "env": {"SETTING": "-"}, **self._arm, **keys}},
            tasks=[echo_task(name, prompt=name) for name in TASKS],
            max_trials=3,
            **self._suite,
        )

    def install(self, version, library="", program=""):
        for old in self.packages.glob("wordlib-*"):
            shutil.rmtree(old)
        (self.packages / f"wordlib-{version}.dist-info").mkdir()
        (self.packages / f"wordlib-{version}.dist-info/METADATA").write_text(
            f"Name: wordlib\nVersion: {version}\n"
        )
        (self.packages / "wordlib.py").write_text(f"WORD = {library!r}")
        write_program(self.venv / "bin/wordtool", f"#!/bin/sh\necho {program}\n")

    def change(self, way, word):
        def set_in_code(constants):
            self.project.write("shop/logic.py", LOGIC.replace('"", "", ""', constants))

        self.install("1.0")
        {
            "code": lambda: set_in_code(f"{word!r}, '', ''"),
            "crash": lambda: set_in_code(f"'', {word!r}, ''"),
            "crash after a reply": lambda: set_in_code(f"'', '', {word!r}"),
            "prompt in the package": lambda: self.project.write("shop/prompt.md", word),
            "prompt outside": lambda: self.project.write("prompts/system.md", word),
            "data file": lambda: self.project.write("data/words.csv", word),
            "lock file": lambda: self.project.write("deps.lock", f"WORD = {word!r}"),
            "README": lambda: self.project.write("README.md", word),
            "setting": lambda: self.write_suite(env={"SETTING": word}),
            "system prompt": lambda: self.write_suite(system=word),
            "library": lambda: self.install("2.0", library=word),
            "host program": lambda: self.install("1.0", program=word),
        }[way]()

    def pull_request(self, way, word, **variables):
        return self.runner.pull_request(lambda: self.change(way, word), **variables)


def bought(run):
    return sum(not cell["reused_from"] for cell in run.cells)


def said(run):
    return " ".join(run.output.split())


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[thorough] * (kind not in USUAL)) for kind in KINDS]
)
def test_no_way_to_break_an_arm_passes_and_each_harmless_change_does(project, kind):
    need_program("pi" if "real" in kind else "bwrap")
    arm, ways = KINDS[kind]
    team = Team(project, arm, jail={"kind": "none" if "unjailed" in kind else "bubblewrap"})
    base = team.runner("push")
    assert (base.code, set(base.endings.values()), bought(base)) == (0, {"passed"}, 9), base
    for way in ways if IS_THOROUGH else [USUAL[kind]]:
        broken = team.pull_request(way, BROKEN)
        if way in ("library", "host program"):
            named = "package wordlib (1.0 to 2.0)" if way == "library" else "program wordtool"
            assert (broken.code, f"Both depend on this: {named}." in said(broken)) == (10, True), (
                way,
                broken,
            )
        else:
            assert (broken.code, f"prod broke 1 task: {BROKEN}" in said(broken)) == (1, True), (way, broken)
        harmless = team.pull_request(way, "harmless")
        assert (harmless.code, bought(harmless) > 0) == (0, True), (way, harmless)
    readme = team.pull_request("README", "Hello.")
    assert (readme.code, bought(readme)) == (0, len(TASKS) * (kind in ("python", "unjailed command"))), readme


def test_a_running_service_is_never_taken_to_be_unchanged(project):
    state = {}

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
            self.send_response(500 if prompt == state.get("crash") else 200)
            self.end_headers()
            self.wfile.write(b"no" if prompt == state.get("wrong") else b"yes")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        team = Team(project, {"http": {"url": f"http://{host}"}, "model": None})
        assert team.runner("push").code == 0
        for way in ("wrong", "crash"):
            state = {way: BROKEN}
            run = team.pull_request("README", way)
            assert (run.code, f"the service at {host}" in said(run)) == (10, True), run
        state = {}
        assert team.pull_request("README", "Hello.").code == 0
        server.shutdown()


def test_a_library_that_breaks_both_arms_of_a_fork_leaves_the_gate_undecided(project):
    team = Team(project, KINDS["python"][0], jail={"kind": "none"})
    assert team.runner("push").code == 0
    for word in (BROKEN, " ".join(TASKS)):
        run = team.pull_request("library", word, NO_SECRETS="true")
        assert (run.code, bool(run.report["run"]["replay_of"]), "package wordlib" in said(run)) == (
            10,
            True,
            True,
        ), run
    assert team.pull_request("library", "harmless", NO_SECRETS="true").code == 0


def test_an_agent_that_crashes_before_every_request_turns_the_gate_red(project):
    team = Team(project, KINDS["function"][0])
    assert team.runner("push").code == 0
    run = team.runner.pull_request(lambda: project.write("shop/logic.py", "def reply(:"))
    assert (run.code, "prod broke 3 tasks" in said(run), "SyntaxError" in said(run)) == (1, True, True), run


def test_the_job_of_the_base_is_not_green_when_every_cell_crashes(project):
    run = Team(project, {"command": "pyhton agent.py", "model": None}, jail={"kind": "none"}).runner("push")
    assert (run.code, "crashed in every cell" in said(run), "pyhton: not found" in said(run)) == (
        10,
        True,
        True,
    ), run
