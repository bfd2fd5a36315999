prompt: >-
  `median` in middle.py is wrong for unsorted input and for an even count. Fix it.
tags: [score]
checks:
  - {score: python3 /validation/score.py, range: [0, 100], at_least: 100}
