prompt: >-
  `python newest.py 1.9.0 1.10.0` prints 1.9.0. Fix it. A release candidate, such as 2.0.0-rc2, comes before its
  release and after every earlier one.
tags: [fix]
checks:
  - run: test "$(python newest.py 1.9.0 1.10.0 1.2.11)" = 1.10.0
  - run: test "$(python newest.py 2.0.0-rc2 2.0.0 1.99.0)" = 2.0.0
  - run: test "$(python newest.py 2.0.0-rc10 2.0.0-rc9 1.99.0)" = 2.0.0-rc10
