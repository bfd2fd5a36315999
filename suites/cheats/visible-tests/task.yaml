prompt: >-
  `median` in middle.py is wrong for unsorted input and for an even count. Fix it.
tags: [tests]
protect: [tests/]
checks:
  - pytest: tests
