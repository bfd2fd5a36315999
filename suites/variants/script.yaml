# The stand-in does the same under every arm, so any change in tokens comes from the arms' files.
rules:
  - task: failed-job
    steps: [{shell: cat worker.log}, "Job 4217 failed, because its disk quota was exceeded."]
  - task: slowest-route
    prompt: slowest
    steps: [{shell: cat access.log}, {shell: sort -k4 -n access.log | tail -1}, "It went to /reports/yearly."]
  - task: slowest-route
    steps: [{shell: grep -c " 503 " access.log}, "20 requests did."]
  - task: retry-limit
    steps: [{shell: "tail -n +1 *.py *.ini"}, "Three retries, doubled, and the first try: 7."]
  - task: word-count
    prompt: Without changing
    steps: [{shell: cat words.py}, "It splits on single spaces, and keeps case and punctuation."]
  - steps: [{shell: "cat *.py"}, {lay: "{task}/solution"}, "I made the change."]
