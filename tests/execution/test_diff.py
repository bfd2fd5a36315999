import pytest

from pytest_agentbench.execution.diff import diff_of


@pytest.mark.parametrize(
    ("old", "new", "mode", "shown"),
    [
        (
            b"a\nb\n",
            b"a\r\nb\r\n",
            0o644,
            "only in its line endings\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-a\n-b\n+a\r\n",
        ),
        (b"a\n", b"a", 0o644, "-a\n+a\n\\ No newline at end of file\n"),
        (b"a\n", b"a\n", 0o755, "f changed its mode from 644 to 755\n"),
        (b"a\n", b"a\x0c", 0o644, "+a\x0c\n"),
        (b"\xe9\n", b"\xe8\n", 0o644, "-\\xe9\n+\\xe8\n"),
        (None, b"", 0o644, "f was written (empty)\n"),
        (b"", None, 0o644, "f was removed (empty)\n"),
        (b"a\n", b"a\n", 0o644, ""),
    ],
)
def test_every_change_of_a_file_shows(tmp_path, old, new, mode, shown):
    for side, content, bits in (("old", old, 0o644), ("new", new, mode)):
        (tmp_path / side).mkdir()
        if content is not None:
            (tmp_path / side / "f").write_bytes(content)
            (tmp_path / side / "f").chmod(bits)
    diff = diff_of(["f"], tmp_path / "old", tmp_path / "new")
    assert shown in diff if shown else diff == ""
