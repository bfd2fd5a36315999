"""The shipped shop, by its page of the manual: real servers, frameworks and jails, with synthetic models."""

from pytest_agentbench import read_results
from tests.docs.test_pages import follow
from tests.support.needs import ROOT, need_program


def test_the_manual_puts_four_kinds_of_agent_in_the_shop(project):
    need_program("claude")
    assert follow(project, ROOT / "docs/support.md")
    shipped = read_results(project.root / "runs/shop")
    assert [str(cell.key) for cell in shipped.cells if cell.outcome.reason] == ["too-late[eager-1]"]
    (folder,) = (project.root / ".agentbench/runs").iterdir()
    cells = read_results(folder).cells
    assert {cell.key.arm: cell.outcome.status for cell in cells} == dict.fromkeys(
        ("framework", "service", "program"), "passed"
    )
    assert all(len(cell.requests) >= 4 and len(cell.side_requests) == 4 for cell in cells)


def test_it_is_short():
    files = [path for path in (ROOT / "suites/support").iterdir() if path.is_file()]
    assert sum(len(path.read_text().splitlines()) for path in files) < 200
