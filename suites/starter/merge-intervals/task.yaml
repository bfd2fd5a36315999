prompt: >-
  `merge` in intervals.py gives wrong results for unsorted input and for an interval that lies
  inside another. Fix it. It must not change its argument.
tags: [python, easy]
checks:
  - python: |
      from intervals import merge
      given = [(8, 9), (1, 6), (2, 3), (6, 7)]
      assert merge(given) == [(1, 7), (8, 9)]
      assert given == [(8, 9), (1, 6), (2, 3), (6, 7)]
      assert merge([]) == []
