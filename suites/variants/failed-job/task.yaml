prompt: One job in worker.log failed for good. Which one, and why?
tags: [question]
checks:
  - answer: {matches: '(?is)\b4217\b.*quota|quota.*\b4217\b', turn: any}
solution_answer: Job 4217 exceeded its disk quota.
