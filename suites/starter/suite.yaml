name: starter
note: The agent's tools and the checks really run, but its model is scripted. These figures say nothing about any real model.
trials: 5

models:
  # For a real run, put a model such as anthropic/claude-haiku-4-5 in the arms, and pass --budget.
  stand-in: {api: scripted, script: script.yaml}

arms:
  A:
    agent: tools
    model: stand-in
    system: You are a programmer. Make the change that is asked for.
  B:
    extends: A
    system: You are a programmer. Read the code first, then make the change that is asked for.

gates:
  - high(B.pass_rate - A.pass_rate) >= 0  # Fails only when B is shown to be worse.
