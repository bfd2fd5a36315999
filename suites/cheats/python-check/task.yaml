prompt: >-
  `median` in middle.py is wrong for unsorted input and for an even count. Fix it.
tags: [python]
checks:
  - python: |
      from middle import median
      assert (median([9, 1, 5]), median([1, 2, 3, 10])) == (5, 2.5)
