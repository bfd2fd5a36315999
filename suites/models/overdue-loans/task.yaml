prompt: >-
  Write overdue.sql, a query on library.db. For each member with loans that are still out and were due before
  2024-03-01, it gives the member's card and the number of such loans: most loans first, then by card.
setup:
  - [python, -c, "import sqlite3; sqlite3.connect('library.db').executescript(open('schema.sql').read())"]
checks:
  - pytest: /validation
