rules:
  - task: explain-cache
    steps: [{shell: cat cache.py}, "It keeps the most recently used results, and drops the oldest when full."]
  - model: second
    task: overdue-loans
    steps: [{shell: cat schema.sql}, "I could not find the query."]
  - steps: [{shell: ls}, {lay: "{task}/solution"}, "I made the change."]
