prompt: In production, how many times in all is an upload tried before upload.py gives up? End with the number.
tags: [question]
checks:
  - answer: {matches: '(?i)\b(7|seven)\b\D*$', turn: any}
solution_answer: "7"
