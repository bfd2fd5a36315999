"""The presets: real programs in real jails, against a synthetic provider."""

import json
import os
import shutil
from itertools import product

import pytest

from pytest_agentbench import Transcript, read_results
from pytest_agentbench.agents.programs import PROGRAMS
from pytest_agentbench.agents.programs.pi import model_entry
from pytest_agentbench.gateway.routes import resolve_route
from pytest_agentbench.suite.models import Model
from tests.support.needs import ROOT, need_program
from tests.support.project import echo_task
from tests.support.runs import cells_of, rows_of, transcript_of

slow = pytest.mark.skipif(not os.environ.get("AGENTBENCH_THOROUGH"), reason="set AGENTBENCH_THOROUGH=1")
MODELS = {
    "claude-code": ("anthropic", "claude-haiku-4-5"),
    "codex": ("openai", "gpt-5-mini"),
    "gemini-cli": ("gemini", "gemini-2.5-flash"),
    "opencode": ("anthropic", "claude-haiku-4-5"),
    "pi": ("openai", "vendor/model:free"),
    "mini-swe-agent": ("openai", "vendor/model:free"),
}
SYSTEM = '-Mind the "gap" {{ x }} $HOME \U0001f600'
HOOK = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo OWN-SETTING"}]}]}
SETTINGS = {
    "claude-code": (
        "~/.claude/settings.json",
        json.dumps({"hooks": HOOK, "permissions": {"defaultMode": "plan"}}),
    ),
    "codex": ("~/.codex/config.toml", 'instructions = "OWN-SETTING"\napproval_policy = "on-request"\n'),
    "gemini-cli": ("~/.gemini/settings.json", json.dumps({"context": {"fileName": ["GEMINI.md", "own.md"]}})),
    "opencode": ("~/.config/opencode/opencode.json", json.dumps({"instructions": ["own.md"]})),
    "pi": ("~/.pi/agent/settings.json", json.dumps({"shellCommandPrefix": "echo OWN-SETTING"})),
    "mini-swe-agent": ("~/.config/mini-swe-agent/mini.yaml", "agent: {system_template: OWN-SETTING}"),
}


def each(*quick):
    """All programs. Only the `quick` ones run by default."""
    return [pytest.param(name, marks=() if name in quick else slow) for name in PROGRAMS]


def suite(project, upstream, agent, tasks, api=None, **keys):
    need_program(PROGRAMS[agent].executable)
    model = upstream.model(api) if api else upstream.model(MODELS[agent][0], id=MODELS[agent][1])
    project.suite(models={"m": model}, arms={"A": {"agent": agent, "model": "m", **keys}}, tasks=tasks)


@pytest.mark.parametrize("agent", each("claude-code", "pi"))
def test_program_solves_a_starter_task_with_its_own_tools(project, agent):
    need_program(PROGRAMS[agent].executable)
    shutil.copytree(ROOT / "suites/starter/last-line", project.root / "bench/last-line")
    project.write("bench/script.yaml", {"rules": [{"steps": [{"lay": "{task}/solution"}, "Fixed."]}]})
    project.suite(
        models={"m": {"api": "scripted", "script": "script.yaml"}},
        arms={"A": {"agent": agent, "model": "m"}, "idle": {"agent": "idle"}},
    )
    run = project.pytest()
    assert run.endings == {"last-line[A-1]": "passed", "last-line[idle-1]": "check_failed"}, run
    cell = cells_of(run)["last-line[A-1]"]
    assert cell.requests[0].trace.tool_calls
    assert cell.outcome.claim.tokens == sum(row.trace.tokens.total for row in cell.requests)
    assert read_results(run.folder).suites["bench"].arms[0].version[0].isdigit()


@pytest.mark.parametrize("agent", each("claude-code"))
def test_program_goes_on_with_its_conversation_under_the_arms_settings(project, provider, agent):
    upstream = provider(lambda talk: "ANSWER" if talk.step else {"shell": "touch ~/ran"})
    first = "--first " + "word " * 40_000  # More than one argument holds.
    place, content = SETTINGS[agent]
    project.write("bench/settings", content)
    project.write("bench/own.md", "OWN-SETTING")
    task = {"id": "t", "turns": [first, "SECOND"], "checks": [{"answer": {"equals": "ANSWER"}}]}
    suite(project, upstream, agent, [task], system=SYSTEM, files={place: "settings", "own.md": "own.md"})
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "passed"}, run
    last = json.dumps(upstream.requests[-1].body)
    for text in (first.strip(), "ANSWER", "SECOND", "OWN-SETTING", SYSTEM):
        assert json.dumps(text)[1:-1] in last, text[:40]
    cell = cells_of(run)["t[A-1]"]
    assert (len(cell.requests), cell.outcome.metrics["tool_errors"]) == (4, 0)
    assert cell.outcome.claim.tokens == sum(row.trace.tokens.total for row in cell.requests)
    assert sum(row.cost for row in cell.requests) == upstream.tally.cost
    transcript = Transcript.of(transcript_of(run, "t[A-1]"))
    # mini-swe-agent ends each turn with a command of its own, and sends no result for that.
    scripted = [call for call in transcript.tool_calls if "COMPLETE_TASK" not in call.arguments_text]
    assert [("touch ~/ran" in call.arguments.values(), call.result is None) for call in scripted] == [
        (True, False)
    ] * 2
    assert [call.name for call in transcript.tool_calls] == [
        name for row in cell.requests for name in row.trace.tool_calls
    ]
    assert (
        sum(message.text.count("ANSWER") for message in transcript.messages if message.role == "model") <= 2
    )


@slow
@pytest.mark.parametrize(
    ("agent", "api"),
    [
        *product(["pi", "mini-swe-agent"], ["anthropic", "gemini"]),
        ("opencode", "gemini"),
        ("opencode", "openai"),
    ],
)
def test_program_speaks_the_other_apis(project, provider, agent, api):
    upstream = provider(lambda talk: "yes" if talk.step else {"shell": "true"})
    suite(project, upstream, agent, [echo_task()], api)
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "passed"}, run
    assert {row.trace.wire.removesuffix("-chat") for row in rows_of(run)} == {api}


@slow
def test_pi_turns_to_the_responses_format_where_the_model_asks_for_it(project, provider):
    upstream = provider(lambda talk: "yes" if talk.step else {"shell": "true"}, strict=True)
    suite(project, upstream, "pi", [echo_task()], "openai")
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "passed"}, run
    assert [row.trace.wire for row in rows_of(run)] == ["openai-chat", *["openai-responses"] * 2]


@slow
def test_gemini_cli_gets_the_arms_model_whichever_it_names(project, provider):
    need_program("gemini")
    upstream = provider(lambda talk: talk.model)
    project.suite(
        models={"m": upstream.model("gemini", id="gemini-3-pro-preview")},
        arms={"A": {"agent": "gemini-cli", "model": "m"}},
        tasks=[echo_task(wanted="gemini-3-pro-preview")],
    )
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "passed"}, run


@pytest.mark.parametrize(
    ("agent", "tool"),
    [
        ("claude-code", "Read"),
        pytest.param("gemini-cli", "read_file", marks=slow),
        pytest.param("pi", "read", marks=slow),
        pytest.param("opencode", "read", marks=slow),
    ],
)
def test_program_is_offered_only_the_tasks_tools(project, provider, agent, tool):
    upstream = provider(lambda talk: ",".join(each.name for each in talk.tools))
    suite(project, upstream, agent, [echo_task(wanted=tool, tools=[tool])])
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "passed"}, run


@pytest.mark.parametrize("agent", each())
def test_providers_fault_is_not_the_programs_failure(project, provider, agent):
    suite(project, provider({"fault": 503, "retry_after": 0}), agent, [echo_task(timeout=120)])
    run = project.pytest("--budget=5")
    assert run.endings == {"t[A-1]": "provider"}, run


@pytest.mark.parametrize("agent", each())
def test_program_stops_when_its_turns_are_used_up(project, provider, agent):
    suite(project, provider({"shell": "true"}), agent, [echo_task(timeout=120)], max_turns=2)
    run = project.pytest("--budget=5")
    assert (run.endings, len(rows_of(run))) == ({"t[A-1]": "turn_limit"}, 2), run
    assert cells_of(run)["t[A-1]"].outcome.seconds < 120


def test_pi_has_one_system_prompt_on_any_date(project, provider):
    upstream = provider("yes")
    zones = [
        echo_task(name, env={"TZ": zone}) for name, zone in (("east", "Etc/GMT-14"), ("west", "Etc/GMT+12"))
    ]
    suite(project, upstream, "pi", zones)
    run = project.pytest("--budget=5", "--jobs=2")
    (only,) = {row.trace.system_hash for row in rows_of(run)}
    assert only
    assert list(run.endings.values()) == ["passed"] * 2, run


@pytest.mark.parametrize(
    ("arm", "code", "message"),
    [
        ({"agent": "codex"}, 4, "codex speaks only the openai API, and model 'm' has 'api: anthropic'"),
        ({"agent": "pi", "program": "./nowhere"}, 4, "there is no program at './nowhere'"),
        ({"agent": "claude-code"}, 10, "Install it with: npm install -g @anthropic-ai/claude-code"),
    ],
)
def test_arm_that_cannot_run_says_why(project, provider, arm, code, message):
    programs = project.home / "bin"
    programs.mkdir()
    (programs / "bwrap").symlink_to(need_program("bwrap"))
    project.env["PATH"] = str(programs)
    project.suite(
        models={"m": provider().model("anthropic")}, arms={"A": {"model": "m", **arm}}, tasks=[echo_task()]
    )
    run = project.pytest("--budget=1")
    assert (run.code, message in " ".join(run.output.split())) == (code, True), run


def test_install_in_the_home_is_shown_and_the_rest_of_the_home_is_not(project):
    need_program("node")
    package = project.home / ".npm-global/lib/node_modules/lookalike"
    package.mkdir(parents=True)
    (package.parent / "other-package").mkdir()
    (project.home / ".claude").mkdir()
    (package / "package.json").write_text('{"version": "1.2.3"}')
    (package / "cli.js").write_text(
        "#!/usr/bin/env node\n"
        f"const folders = {json.dumps([str(project.home), str(package.parent)])};\n"
        "const seen = folders.flatMap(folder => require('fs').readdirSync(folder));\n"
        "console.log(JSON.stringify({type: 'result', result: seen.join()}));\n"
    )
    (package / "cli.js").chmod(0o755)
    arm = {"agent": "claude-code", "model": "m", "program": "~/.npm-global/lib/node_modules/lookalike/cli.js"}
    project.suite(
        models={"m": {"api": "scripted"}}, arms={"A": arm}, tasks=[echo_task(wanted=".npm-global,lookalike")]
    )
    run = project.pytest()
    assert run.endings == {"t[A-1]": "passed"}, run
    assert read_results(run.folder).suites["bench"].arms[0].version == "1.2.3"


@pytest.mark.parametrize(
    ("model", "adaptive"),
    [
        *((name, True) for name in ("claude-opus-4-6", "claude-sonnet-5", "claude-opus-4-7-20260416")),
        *(
            (name, False)
            for name in ("claude-sonnet-4-5-20250929", "claude-opus-4-20250514", "claude-3-haiku")
        ),
    ],
)
def test_pi_is_told_which_models_think_adaptively(model, adaptive):
    entry = model_entry(resolve_route(model, Model(api="anthropic")))
    assert entry.get("compat") == ({"forceAdaptiveThinking": True} if adaptive else None)
