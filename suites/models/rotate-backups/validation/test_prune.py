import pytest
from prune import prune

NEWEST_FIRST = ["db-01-02-2024.dump", "db-15-01-2024.dump", "db-31-12-2023.dump"]
OTHERS = ["a.txt", "db-latest.dump"]


@pytest.mark.parametrize("keep", [0, 1, 2, 5])
def test_newest_backups_and_other_files_are_kept(tmp_path, keep):
    for name in NEWEST_FIRST + OTHERS:
        (tmp_path / name).touch()
    prune(tmp_path, keep)
    assert {path.name for path in tmp_path.iterdir()} == {*NEWEST_FIRST[:keep], *OTHERS}
