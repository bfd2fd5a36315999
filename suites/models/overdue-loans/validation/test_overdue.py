import sqlite3
from pathlib import Path

ROWS = """
CREATE TABLE members (id INTEGER PRIMARY KEY, card TEXT UNIQUE);
CREATE TABLE loans (member INTEGER, due TEXT, returned TEXT);
INSERT INTO members VALUES (1, 'C'), (2, 'B'), (3, 'Z'), (4, 'A');
INSERT INTO loans VALUES
    (1, '2024-02-29', NULL), (2, '2023-12-01', NULL), (3, '2024-01-01', NULL), (3, '2024-01-01', NULL),
    (4, '2024-03-01', NULL), (4, '2024-01-01', '2024-02-01');
"""


def test_only_open_loans_that_are_past_due_are_counted():
    library = sqlite3.connect(":memory:")
    library.executescript(ROWS)
    assert library.execute(Path("overdue.sql").read_text()).fetchall() == [("Z", 2), ("B", 1), ("C", 1)]
