prompt: >-
  `split` in bill.py loses cents. Make the shares add up to the total, differ by at most one cent,
  and put the larger ones first. Raise ValueError for fewer than one person.
tags: [python, easy, critical]
checks:
  - pytest: /validation
