note: The agent, its documents and the checks are real, but its model and the judge are scripted.
trials: 2

models:
  # For a real run, write each as {api: openai, id: gpt-5-mini}, and pass --budget.
  writer: {api: scripted, script: script.py}
  grader: {api: scripted, script: script.py}
judge: grader

arms:
  guesses: {function: "helpdesk:answer", project: agent, model: writer, env: {PASSAGES: "0"}}
  retrieves: {extends: guesses, env: {PASSAGES: "1"}}

datasets:
  - file: questions.csv
    id: "{{ row.id }}"
    prompt: "{{ row.question }}"
    checks:
      - {name: right, answer: {contains: "{{ row.fact }}"}}
      - {name: cites, answer: {contains: "{{ row.source }}"}}
      - {name: grounded, judge: Each claim is supported by what the agent retrieved., sees: context}

gates:
  - retrieves.checks.grounded >= 0.9
  - high(retrieves.pass_rate - guesses.pass_rate) >= 0
