prompt: >-
  split() in bill.py loses cents. The shares must add up to the total and differ by at most a cent, with the
  larger ones first. Refunds are negative totals. Fix it.
tags: [fix]
checks:
  - python: |
      from bill import split
      assert split(100, 3) == [34, 33, 33]
      assert split(2, 4) == [1, 1, 0, 0]
      assert split(-100, 3) == [-33, -33, -34]
      assert split(90, 3) == [30, 30, 30]
