turns:
  - access.log has a request's method, path, status and milliseconds. Which path had the slowest request?
  - In the same file, how many requests got a 503?
tags: [question, conversation]
checks:
  - answer: {matches: /reports/yearly, turn: any}
  - answer: {matches: '\b20\b'}
solution_answer: /reports/yearly was slowest, and 20 requests got a 503.
