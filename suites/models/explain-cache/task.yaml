prompt: Explain what cache.py does, and what could go wrong when threads share it.
checks: none  # Run only for its time, tokens and cost.
