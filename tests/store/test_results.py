from pytest_agentbench import read_results
from pytest_agentbench.store.journal import Journal
from pytest_agentbench.store.ledger import BudgetLedger, Payer
from pytest_agentbench.store.records import CellKey, RunInfo, Trace
from tests.support.project import echo_task, finish, matching, wait_until


def test_results_are_one_snapshot_whatever_is_written_between_two_queries(tmp_path, monkeypatch):
    with Journal.create(tmp_path / "journal.sqlite", RunInfo()) as writer:
        ledger, rows = BudgetLedger(writer, None), Journal.rows
        trials = iter(range(1, 100))

        def add_a_cell_with_a_request():
            writer.plan([key := CellKey("s", "t", "A", next(trials))])
            ledger.reserve(Payer(writer.begin(writer.cells()[key]), "m"), 1, Trace())

        def rows_then_write(journal, *query):
            found = rows(journal, *query)
            if journal is not writer and found:
                add_a_cell_with_a_request()
            return found

        add_a_cell_with_a_request()
        monkeypatch.setattr(Journal, "rows", rows_then_write)
        assert [len(cell.requests) for cell in read_results(tmp_path).cells] == [1]
        assert len(writer.cells()) > 1


def test_cells_are_running_or_pending_only_while_their_run_is_going(project):
    project.suite(arms={"A": {"command": "touch here; sleep 60"}}, tasks=[echo_task()], trials=3)

    def reasons():
        return sorted(cell.outcome.reason for cell in read_results(project.root / "run").cells)

    def start(attempts, *options):
        process = project.start("bench", "--run-dir=run", *options)
        wait_until(lambda: all(matching(project.tmp, f"*/workspace-{each}/here") for each in attempts))
        return process

    process = start([1, 2], "--jobs=2")
    try:
        shown, report = (project.agentbench(command, "run").output for command in ("show", "report"))
    finally:
        process.kill()
        finish(process, None)
    assert [line.split()[1] for line in shown.splitlines()] == ["running", "running", "pending"]
    assert all(words in report for words in ("still going", "2 running", "1 pending")), report
    assert "stopped" not in shown + report
    wait_until(lambda: reasons() == ["stopped"] * 3)

    process = start([3], "--resume")
    try:
        assert reasons() == ["pending", "pending", "running"]
    finally:
        process.kill()
        finish(process, None)
