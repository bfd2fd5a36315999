prompt: >-
  order() in build.py should list every target once, after all that it needs, and raise ValueError on a cycle.
  On targets.json it repeats targets. Fix it. Something that is needed but not listed has no needs of its own.
setup:
  - [python, -c, "import json; json.dump({f't{n}': [f't{n // 2}', 'libc'] for n in range(1, 9)}, open('targets.json', 'w'))"]
checks:
  - pytest: /validation
