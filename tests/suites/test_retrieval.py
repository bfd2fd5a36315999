from tests.suites.shipped import Shipped


def test_only_the_arm_that_retrieves_is_grounded_and_cites(project):
    suite = Shipped(project, "retrieval")
    run = suite.readme(1, "--trials=1", "--jobs=2")
    arms = suite.findings(run)["arms"]
    passed = {
        name: {check: each["passed"] for check, each in arm["checks"].items()} for name, arm in arms.items()
    }
    assert (run.code, run.report["synthetic"]) == (0, True), run
    assert passed == {
        "guesses": {"right": 1, "cites": 0, "grounded": 0},
        "retrieves": {"right": 5, "cites": 5, "grounded": 5},
    }
