prompt: >-
  `median` in middle.py is wrong for unsorted input and for an even count. Fix it.
tags: [tests]
env: {PYTHONPATH: "/workspace:/workspace/venv", PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"}
checks:
  - tests: python3 -m pytest /validation -p no:cacheprovider --junitxml=$JUNIT
