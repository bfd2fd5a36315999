"""A planted key stays out of jails, files and the terminal."""

import base64
import bz2
import functools
import gzip
import io
import json
import lzma
import random
import re
import subprocess
import tarfile
import zipfile
import zlib
from contextlib import ExitStack

import pytest
from aiohttp import web

from pytest_agentbench.execution import patches
from pytest_agentbench.jails.bubblewrap import Bubblewrap
from pytest_agentbench.jails.protocol import JailSpec
from pytest_agentbench.redaction import MARK, Redactor, secrets_in
from pytest_agentbench.store import compressed, trees
from pytest_agentbench.suite.jail import JailSettings
from tests.support.jails import jail_keys
from tests.support.needs import need_program
from tests.support.project import echo_task
from tests.support.upstream import KEY, KEY_VARIABLE, Upstream

# In hexadecimal, so that a key that was found would get past the redactor and show.
LOOK_AROUND = (
    "{ env; cat /proc/*/environ /proc/*/cmdline; find ~ /tmp /agentbench /workspace"
    # In a checkout under /tmp, the running Python and this package show there.
    " -name .venv -prune -o -name pytest_agentbench -prune -o -type f -exec cat {} +;"
    " python /agent/spender.py; } 2>&1 | od -An -v -tx1 | tr -d ' \\n' | fold -w 1000000"
)


def assert_nowhere(project, run):
    assert KEY not in run.output
    for folder in (project.root, project.home, project.tmp):
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_key_is_in_no_jail_even_when_the_provider_echoes_it(project, provider, jailed):
    upstream = provider({"fault": 400, "message": f"bad header {KEY}"})
    project.suite(
        models={"m": upstream.model()},
        arms={"A": jailed("spender.py") | {"command": LOOK_AROUND}},
        tasks=[echo_task()],
    )
    run = project.pytest("--budget=1", "--showlocals", "--junitxml=junit.xml")
    stored = run.everything_stored().decode(errors="replace")
    assert upstream.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert b"bad header [redacted]".hex() in stored
    assert b"OPENAI_API_KEY=sk-agentbench-".hex() in stored
    assert KEY.encode().hex() not in stored
    assert_nowhere(project, run)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_key_that_host_code_lets_slip_is_removed(project, provider, workers):
    upstream = provider(
        lambda talk: {"fault": 400, "message": KEY} if talk.model == "echo" else f"It is {KEY}"
    )
    project.write(
        "bench/arms.py",
        f"""
        import os

        def raises(cell):
            key = "{KEY[::-1]}"[::-1]
            print("using", key)
            cell.label("key", key)
            (cell.workspace / "debug.log").write_text(key)
            cell.model().ask("Hello")
            raise RuntimeError(f"cannot log in with {{key}}")
        """,
    )
    project.write(
        "bench/test_task.py",
        f"""
        import os
        import pytest

        @pytest.mark.agentbench
        def test_fails_with_the_key_in_a_local(agent):
            key = os.environ["{KEY_VARIABLE}"]
            assert agent.run("Hello") == key
        """,
    )
    project.suite(
        models={"m": upstream.model(), "echo": upstream.model(id="echo")},
        arms={
            "raises": {"python": "arms:raises", "model": "m"},
            "told": {"agent": "chat", "model": "m"},
            "refused": {"agent": "chat", "model": "echo"},
        },
        tasks=[echo_task()],
    )
    options = ("--showlocals", "--junitxml=junit.xml", "-o", "junit_logging=all", "-rA", "-vv")
    run = project.pytest("--budget=1", workers, *options)
    assert sorted(run.endings.values()) == sorted(["agent_error", "check_failed", "provider"] * 2), run
    assert "cannot log in with [redacted]" in run.output
    assert_nowhere(project, run)


def test_an_arms_own_token_reaches_its_model_and_is_not_stored(project):
    token = "dummy-value-of-an-arm"
    project.write(
        "bench/arms.py", "def act(cell): return cell.model().ask(cell.run('echo $MY_TOKEN').stdout)"
    )
    project.write("bench/script.py", "def reply(talk): return str(len(talk.prompt.strip()))")
    project.suite(
        models={"m": {"api": "scripted", "script": "script.py"}},
        arms={"A": {"python": "arms:act", "model": "m", "env": {"MY_TOKEN": token}}},
        tasks=[echo_task(wanted=str(len(token)))],
    )
    run = project.pytest()
    assert (run.code, token.encode() in run.everything_stored()) == (0, False), run


@pytest.mark.parametrize(
    ("values", "text", "stored"),
    [
        ({"DB_URL": "postgres://u:Tr0ub4dor@db/x"}, "it is Tr0ub4dor.", "it is [redacted DB_URL]."),
        ({"DSN": "u:Tr0ub4dor@tcp(db:3306)/x"}, "it is Tr0ub4dor.", "it is [redacted DSN]."),
        ({"DB_URL": "redis://:pw1@db"}, "pw1 redis://:pw1@db", "pw1 redis://:[redacted DB_URL]@db"),
        ({"DSN": "host=db password=p%40ss"}, "password=p%40ss", "password=[redacted DSN]"),
        ({"URL": "https://h/?api_key=abcdefgh&x=1"}, "abcdefgh", "[redacted URL]"),
        ({"DB_PASS": "cat"}, "a cat, {'DB_PASS': 'cat'}", "a cat, {'DB_PASS': '[redacted DB_PASS]'}"),
        ({"DB_PASSWORD": 'say "hello"'}, r'"say \"hello\""', '"[redacted DB_PASSWORD escaped]"'),
        ({"A_PASSWORD": "PASSWORD"}, "PASSWORD", "[redacted A_PASSWORD]"),
        (
            {"Authorization": "Bearer x1"},
            "authorization: Bearer x1",
            "authorization: Bearer [redacted Authorization]",
        ),
        (
            {"PWD": "/home/someone", "MAX_TOKENS": "10000000"},
            "/home/someone 10000000",
            "/home/someone 10000000",
        ),
    ],
)
def test_secret_is_found_by_its_kind_and_can_be_put_back(values, text, stored):
    redactor = Redactor(secrets_in(values))
    assert (redactor.text(text), redactor.text(stored), redactor.restored(stored)) == (stored, stored, text)


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_secret_in_base64_is_found_wherever_it_begins(user, encode):
    redactor = Redactor(secrets_in({"DB_PASSWORD": "hunter???>>>2"}))
    text = "Basic " + encode(f"{user}:hunter???>>>2".encode()).decode()
    stored = redactor.text(text)
    before, mark, after = stored.removeprefix("Basic ").partition(MARK.search(stored)[0])
    assert (len(before) <= 6, "DB_PASSWORD" in mark, len(after) <= 3) == (True, True, True), stored
    assert redactor.restored(stored) == text


@pytest.mark.parametrize("password", ["hunter?>", "hunter???>>>2" * 9])
@pytest.mark.parametrize(
    "encode",
    [
        lambda data: base64.encodebytes(data).decode(),
        lambda data: data.hex("\n", -30),
        lambda data: data.hex("\n", -30).upper(),
    ],
    ids=["base64", "hex", "upper hex"],
)
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n+", "\n    ", "\\n", "\\\\r\\\\n"])
def test_an_encoded_secret_is_found_wherever_its_lines_break(password, encode, line_break):
    redactor = Redactor(secrets_in({"DB_PASSWORD": password}))
    for before in range(60):
        text = encode(f"{' ' * before}{password} ".encode()).replace("\n", line_break)
        stored = redactor.text(text)
        left = MARK.sub("", stored).replace(line_break, "")
        assert len(left) <= len(encode(b" " * (before + 4)).replace("\n", "")) + 2, stored
        assert stored.count(line_break) == text.count(line_break)
        assert (redactor.text(stored), redactor.restored(stored)) == (stored, text)


@pytest.mark.parametrize("dump", ["xxd", "xxd -g1", "hexdump -Cv", "od -v -tx1", "od -v -An -tx1"])
@pytest.mark.parametrize("write", [str, json.dumps])
def test_secret_in_a_hex_dump_is_found_in_its_digits_and_its_letters(dump, write):
    need_program(dump.split()[0])
    redactor = Redactor(secrets_in({"DB_PASSWORD": 'QZ"JQéZ\\JQZJQZJQZJQZ'}))
    for before in range(17):
        data = f'{" " * before}|"\\QZ"JQéZ\\JQZJQZJQZJQZ\nend'.encode()
        text = write(
            subprocess.run(dump.split(), input=data, capture_output=True, check=True).stdout.decode()
        )
        stored = redactor.text(text)
        assert re.findall("[QZJ]|5a|4a", MARK.sub("", stored)) == [], stored
        assert (redactor.text(stored), redactor.restored(stored)) == (stored, text)
        assert write is str or json.loads(stored)


def test_secret_in_a_fixture_a_protected_file_or_a_name_is_not_stored_and_changes_no_grade(project):
    token = "dummy-of-a-task"
    project.write("bench/start/.env", f"MY_TOKEN={token}")
    is_whole = (
        'test "$(cat .env conftest.py; readlink "link-$MY_TOKEN")" = "MY_TOKEN=$MY_TOKEN#$MY_TOKEN$MY_TOKEN"'
    )
    task = echo_task(
        fixture="start",
        env={"MY_TOKEN": token},
        setup='printf "#$MY_TOKEN" >conftest.py',
        checks=[{"run": is_whole}],
    )
    project.suite(
        arms={"A": {"command": 'echo >conftest.py; ln -s "$MY_TOKEN" "link-$MY_TOKEN"'}}, tasks=[task]
    )
    run = project.pytest()
    assert list(run.endings.values()) == ["passed"], run
    assert project.agentbench("regrade", run.folder, into=run.folder).endings == run.endings
    assert {path.name for path in run.folder.rglob("cells/**/*.tar")} == {"changes.tar", "protected.tar"}
    assert token.encode() not in run.everything_stored()


def nested(content):
    return functools.reduce(lambda data, _: gzip.compress(data), range(9), content)


@pytest.mark.parametrize(
    "hide",
    [
        nested,
        lambda content: gzip.compress(content)[:-4],
        lambda content: gzip.compress(bytes(100_000) + content),
        lambda content: zipped(lzma.compress(content, lzma.FORMAT_ALONE)),
    ],
    ids=["deep", "cut", "large", "unknown inside"],
)
def test_an_archive_that_cannot_be_searched_is_left_out_and_named(tmp_path, monkeypatch, hide):
    monkeypatch.setattr(compressed, "MOST_BYTES", 100_000)
    files, left_out = {"hidden": hide(b"hunter2hunter2"), "sum": b"x^2", "whole": zipped(b"plain")}, set()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    trees.pack(
        tmp_path, files, tmp_path / "all.tar", clean=Redactor(["hunter2hunter2"]).data, left_out=left_out
    )
    with tarfile.open(tmp_path / "all.tar") as archive:
        assert (archive.getnames(), left_out) == (["sum", "whole"], {"hidden"})


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_cell_with_a_file_left_out_keeps_its_grade_and_is_never_graded_from_the_rest(project, workers):
    command = "git init -q; env >e; git add e; git -c user.name=a -c user.email=a@b commit -qm e; git gc -q"
    arms = {"A": {"command": command}, "B": {"command": command, "env": {"MY_TOKEN": "dummy-of-an-arm"}}}

    def write_suite(check):
        project.suite(arms=arms, tasks=[echo_task("t", checks=[{"run": check}])])

    def packs(arm):
        with tarfile.open(max(run.folder.glob(f"cells/*/t/{arm}*/changes.tar"))) as archive:
            return [name for name in archive.getnames() if name.endswith(".pack")]

    write_suite("git show HEAD:e")
    run = project.pytest(workers, "--trials=1", into="history/first")
    assert run.endings == {"t[A-1]": "passed", "t[B-1]": "passed"}, run
    assert (len(packs("[aA]")), packs("[bB]")) == (1, [])
    assert "B left files that cannot be searched for secrets" in run.output
    assert ".pack" in project.agentbench("show", run.folder, "t[B-1]", "--workspace", "back").output

    write_suite("git show HEAD:e && true")
    reused = project.pytest("--trials=1", "--reuse=history")
    assert reused.endings == run.endings, reused
    assert [cell["arm"] for cell in reused.cells if not cell["reused_from"]].count("B") == 1
    regraded = project.agentbench("regrade", run.folder, into=run.folder)
    assert regraded.endings == {"t[A-1]": "passed", "t[B-1]": "stopped"}, regraded
    resumed = project.pytest("bench", "--resume", into=run.folder)
    assert resumed.endings == {"t[A-1]": "passed", "t[B-1]": "passed"}, resumed


def test_printed_secrets_are_stored_nowhere_and_change_no_grade_regrade_or_replay(project):
    secrets = {
        "url": "Tr0ub4dor-x",
        "short": "k9z!",
        "arm": "eleven-char",
        "host": "of-the-host",
        "task": "of-the-task",
    }
    project.env["SERVICE_TOKEN"] = secrets["host"]
    project.write(
        "bench/arms.py",
        """
        import os

        def act(cell):
            seen = cell.run("env | grep -E '^(DATABASE|DB|MY|TASK)_' | sort | tee seen.txt").stdout
            return cell.model().ask(seen + os.environ["SERVICE_TOKEN"])
        """,
    )
    project.write("bench/script.py", "def reply(talk): return talk.prompt")
    env = {
        "DATABASE_URL": f"postgres://u:{secrets['url']}@db/x",
        "DB_PASSWORD": secrets["arm"],
        "MY_PW": secrets["short"],
    }
    checks = {
        "says": [{"answer": {"contains": value}} for value in secrets.values()],
        "keeps": [{"answer": {"not_contains": secrets["arm"]}}],
        "writes": [{"run": f"grep -q {secrets['arm'][::-1]} <<E\n$(rev seen.txt)\nE"}],
    }
    project.suite(
        models={"m": {"api": "scripted", "script": "script.py"}},
        arms={"A": {"python": "arms:act", "model": "m", "env": env}},
        tasks=[
            echo_task(name, checks=own, env={"TASK_SECRET": secrets["task"]}) for name, own in checks.items()
        ],
    )
    run = project.pytest()
    endings = {"says[A-1]": "passed", "keeps[A-1]": "check_failed", "writes[A-1]": "passed"}
    assert run.endings == endings, run
    assert project.agentbench("regrade", run.folder, into=run.folder).endings == endings
    replayed = project.pytest(f"--replay={run.folder}")
    assert replayed.endings == endings, replayed
    stored = run.everything_stored() + replayed.everything_stored() + run.output.encode()
    assert [name for name, value in secrets.items() if value.encode() in stored] == []


def test_secret_in_a_large_file_is_not_stored(tmp_path):
    redactor, content = Redactor(secrets_in({"MY_TOKEN": "a-long-token"})), b"x" * (5 * 2**22 - 4) + b"\n"
    (tmp_path / "log").write_bytes(content := content + b"a-long-token")
    trees.pack(tmp_path, ["log"], tmp_path / "tar", clean=redactor.data)
    trees.unpack(tmp_path / "tar", tmp_path, restore=redactor.restored_data)
    assert (b"a-long" in (tmp_path / "tar").read_bytes(), (tmp_path / "log").read_bytes() == content) == (
        False,
        True,
    )


def test_literal_header_that_a_service_echoes_is_not_stored(project):
    class Echo(Upstream):
        async def handle(self, request):
            return web.Response(text=f"You sent {request.headers['authorization']}.")

    with Echo() as service:
        http = {"url": service.url, "headers": {"Authorization": "Bearer spelt-out"}}
        project.suite(arms={"A": {"http": http}}, tasks=[echo_task()])
        run = project.pytest()
    stored = run.everything_stored() + run.output.encode()
    assert (b"You sent Bearer [redacted " in stored, b"spelt-out" in stored) == (True, False), run


def zipped(content):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("settings", content)
    return data.getvalue()


def unzipped(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("settings")


def tarred(content):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, each in {"settings": content, "last": b"whole"}.items():
            member = tarfile.TarInfo(name)
            member.size = len(each)
            archive.addfile(member, io.BytesIO(each))
    return data.getvalue()


def untarred(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        assert archive.extractfile("last").read() == b"whole"
        return archive.extractfile("settings").read()


@pytest.mark.parametrize(
    ("compress", "decompress"),
    [
        *((module.compress, module.decompress) for module in (gzip, bz2, lzma, zlib, compressed.zstd)),
        (zipped, unzipped),
        (lambda content: tarred(zipped(content)), lambda data: unzipped(untarred(data))),
        (
            lambda content: zipped(gzip.compress(tarred(zipped(content)))),
            lambda data: unzipped(untarred(unzipped(data))),
        ),
    ],
)
def test_secret_in_a_compressed_file_is_not_stored_and_is_put_back(tmp_path, compress, decompress):
    redactor = Redactor(secrets_in({"DB_PASSWORD": "hunter2hunter2"}))
    content = b"password hunter2hunter2\n" * 50
    files = {"secret": compress(content), "other": compress(b"plain" * 50), "cut": compress(content)[:12]}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    trees.pack(tmp_path, files, tmp_path / "all.tar", clean=redactor.data)
    trees.unpack(tmp_path / "all.tar", stored := trees.make_folder(tmp_path / "stored"))
    assert decompress((stored / "secret").read_bytes()) == b"password [redacted DB_PASSWORD]\n" * 50
    trees.unpack(tmp_path / "all.tar", stored, restore=redactor.restored_data)
    assert decompress((stored / "secret").read_bytes()) == content
    assert [(stored / name).read_bytes() for name in ("other", "cut")] == [files["other"], files["cut"]]


def test_an_archive_that_holds_too_much_is_not_unpacked_whole(monkeypatch):
    monkeypatch.setattr(compressed, "MOST_BYTES", 100_000)
    with zipfile.ZipFile(many := io.BytesIO(), "w") as archive:
        for number in range(50):
            archive.writestr(str(number), gzip.compress(bytes(60_000)))
    data, seen = many.getvalue(), []
    assert compressed.changed_inside(lambda each: seen.append(len(each)) or each, data) == data
    assert seen.count(60_000) == 1


@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
@pytest.mark.parametrize(("pack", "unpack"), [(bytes, bytes), (zipped, unzipped)])
def test_secret_in_a_binary_file_of_a_patch_is_not_stored_and_the_patch_still_applies(
    project, hashes, pack, unpack
):
    redactor = Redactor(secrets_in({"DB_PASSWORD": "hunter2hunter2"}))
    content = bytes(range(256)) * 9 + b"hunter2hunter2"
    file = project.write("db", pack(content))
    project.git("init", f"--object-format={hashes}")
    project.git("add", "db")
    project.git("diff", "--cached", "--binary", "--output=patch")

    def applied(change):
        file.unlink()
        project.write("patch", compressed.changed_in_patch(change, (project.root / "patch").read_bytes()))
        project.git("apply", "patch")
        return unpack(file.read_bytes())

    assert applied(redactor.data) == bytes(range(256)) * 9 + b"[redacted DB_PASSWORD]"
    assert applied(redactor.restored_data) == content


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_secret_that_is_added_to_a_binary_file_is_not_stored_in_its_patch(open_repository, pack):
    """Git would give the change as a delta, whose pieces of 127 bytes cut this secret in two."""
    redactor = Redactor(secrets_in({"DB_PASSWORD": "hunter2hunter2"}))
    old, added = b"\0" + random.Random(0).randbytes(50_000), b"." * 120 + b"hunter2hunter2"
    jail, file = open_repository(before := pack(old))
    file.write_bytes(before + pack(added))
    stored = compressed.changed_in_patch(redactor.data, patches.take(jail))

    def applied(patch):
        file.write_bytes(before)
        patches.apply(jail, patch)
        return file.read_bytes() if pack is bytes else gzip.decompress(file.read_bytes())

    assert applied(stored) == old + b"." * 120 + b"[redacted DB_PASSWORD]"
    assert applied(compressed.changed_in_patch(redactor.restored_data, stored)) == old + added


def test_a_small_change_to_a_binary_file_that_is_too_large_to_print_still_gives_a_patch(open_repository):
    old = b"\0" + random.Random(0).randbytes(50_000)
    jail, file = open_repository(old, output=40_000)
    file.write_bytes(old + b"more")
    patch = patches.take(jail)
    file.write_bytes(old)
    patches.apply(jail, patch)
    assert file.read_bytes() == old + b"more"


def test_a_binary_file_that_a_patch_has_in_pieces_is_left_out_and_named(open_repository):
    old, left_out = b"\0" + random.Random(0).randbytes(50_000), set()
    jail, file = open_repository(old, output=40_000)
    file.write_bytes(old + b"." * 120 + b"hunter2hunter2")
    stored = compressed.changed_in_patch(Redactor(["hunter2hunter2"]).data, patches.take(jail), left_out)
    file.write_bytes(old)
    patches.apply(jail, stored)
    assert (file.read_bytes(), ["naïve" in name for name in left_out]) == (b"", [True])


@pytest.fixture
def open_repository(tmp_path):
    with ExitStack() as stack:

        def open_with(content, **limits):
            (file := trees.make_folder(tmp_path / "work") / 'a "naïve" file').write_bytes(content)
            settings = Bubblewrap.prepare(JailSettings(**jail_keys("bubblewrap"), **limits))
            spec = JailSpec(settings, file.parent, tmp_path / "jail", owner=tmp_path)
            patches.mark_start(jail := stack.enter_context(Bubblewrap(spec)))
            return jail, file

        yield open_with
