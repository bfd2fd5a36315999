name: variants
optional: true
needs: [git]
trials: 3

models:
  # For a real run, give `full` a model such as anthropic/claude-haiku-4-5, and pass --budget.
  stand-in: {api: scripted, script: script.yaml}

arms:
  full: {agent: claude-code, model: stand-in}
  terse:
    extends: full
    files: {~/.claude/CLAUDE.md: config/terse.md}
  hook:
    extends: full
    files: {~/.claude/settings.json: config/settings.json, ~/.claude/shorten.py: config/shorten.py}
  both:
    extends: hook
    files: {~/.claude/CLAUDE.md: config/terse.md}

gates:  # Each fails only when the run shows that its claim is false.
  - low(both.tokens / full.tokens) <= 1
  - high(both.pass_rate - full.pass_rate) >= -0.05

defaults:
  git: fresh
