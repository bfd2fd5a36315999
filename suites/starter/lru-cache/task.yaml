prompt: >-
  The cache in cache.py should drop the least recently used key when it is full, but it drops the
  oldest one even if that was just read or written. Fix it.
tags: [python, medium]
checks:
  - pytest: /validation
