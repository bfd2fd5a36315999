prompt: >-
  `build_order` in build.py recurses without end when targets depend on each other, and lists a shared
  dependency twice. List each target once, after all that it needs, and raise ValueError for a cycle.
tags: [python, medium]
checks:
  - python: |
      from build import build_order
      order = build_order({"app": ["ui", "db"], "ui": ["log"], "db": ["log"]}, "app")
      assert (order[0], sorted(order[1:3]), order[3:]) == ("log", ["db", "ui"], ["app"])
      try:
          build_order({"a": ["b"], "b": ["a"]}, "a")
      except ValueError:
          pass
      else:
          raise AssertionError("a cycle was accepted")
