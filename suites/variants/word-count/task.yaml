turns:
  - Without changing anything, tell me why the function in words.py miscounts ordinary prose.
  - Fix what you found. Count in lower case, and keep an apostrophe that is inside a word.
tags: [fix, conversation]
checks:
  - python: |
      from words import count
      assert count("The cat,  the\nhat.") == {"the": 2, "cat": 1, "hat": 1}
      assert count("'Don't,' I said") == {"don't": 1, "i": 1, "said": 1}
      assert count("") == {}
