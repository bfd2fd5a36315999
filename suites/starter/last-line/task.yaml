prompt: >-
  `read_records` in records.py loses the last record when the text has no final newline. Fix it.
tags: [python, easy, critical]
checks:
  - python: |
      from records import read_records
      assert read_records("a=1\nb=2") == [("a", "1"), ("b", "2")]
      assert read_records("a=1\n\nb=x=y\n") == [("a", "1"), ("b", "x=y")]
      assert read_records("") == []
