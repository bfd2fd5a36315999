prompt: >-
  report.sql should list every customer with the total of their paid orders, largest first, then by name.
  Customers with no paid order are missing from it; they should show 0. Fix the query. schema.sql has the tables.
tags: [sql, medium]
protect: [schema.sql]
checks:
  - python: |
      import sqlite3
      shop = sqlite3.connect(":memory:")
      shop.executescript(open("schema.sql").read() + """
          INSERT INTO customers VALUES (1, 'north'), (2, 'south'), (3, 'east');
          INSERT INTO orders VALUES (1, 500, 'paid'), (1, 200, 'paid'), (1, 900, 'open'), (2, 100, 'open');""")
      assert shop.execute(open("report.sql").read()).fetchall() == [("north", 700), ("east", 0), ("south", 0)]
