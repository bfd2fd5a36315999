prompt: >-
  Write `seconds` in duration.py. It reads text such as "1h30m", "45s" or "2d4h": whole numbers with the
  units d, h, m and s, in that order, each at most once. Anything else raises ValueError.
tags: [python, medium]
checks:
  - python: |
      from duration import seconds
      assert [seconds(text) for text in ("1h30m", "45s", "2d4h", "0s")] == [5400, 45, 187200, 0]
      for text in ("", "10", "30m1h", "1h1h", "1.5h"):
          try:
              seconds(text)
          except ValueError:
              continue
          raise AssertionError(f"{text!r} was accepted")
