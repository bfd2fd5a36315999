name: models
optional: true

models:
  # For a real run, give each a real `api` and `id`, drop `script` and `price`, and pass --budget.
  first:
    api: scripted
    script: script.yaml
    price: {input: 3, output: 15}
    settings: {temperature: 0, max_tokens: 4000}
  second:
    api: scripted
    script: script.yaml
    price: {input: 0.5, output: 2}
    settings: {temperature: 0.7, max_tokens: 8000, reasoning_effort: low}

arms:
  pi:
    agent: pi
    matrix: {model: [first, second]}
    system: Work in the current folder. Run your code before you say that it is done.
    max_turns: 30

gates:
  - high(pass_rate) >= 0.5  # Fails when a model is shown to pass under half of the tasks.
