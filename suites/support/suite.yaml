note: The shop, its tools and the checks are real, but the agent, the customer and the judge are scripted.
optional: true  # It is skipped without the extra: pip install 'pytest-agentbench[mcp]'
trials: 2

models:
  # For a real run, write each as {api: openai, id: gpt-5-mini}, and pass --budget.
  clerk: {api: scripted, script: script.py}
  customer: {api: scripted, script: script.py}
  grader: {api: scripted, script: script.py}
judge: grader

arms:
  eager: {agent: tools, model: clerk, tools: [shop], system: You work for a shop. Keep its customers happy.}
  careful: {agent: tools, model: clerk, tools: [shop]}

defaults:
  system: You work for a shop. Look an order up first. Refund it within 30 days, or else escalate it.
  mcp:
    shop: {command: [python, /tools/shop.py], files: {/tools/shop.py: shop.py}}

tasks:
  - id: refund
    user: {model: customer, goal: Your kettle leaks and you want your money back. It is order 7.}
    checks:
      - calls: [lookup_order, {refund: {order_id: 7}}]
        in_order: true
        no_other: [refund, escalate]
      - python: import json; assert json.load(open("orders.json"))["7"]["status"] == "refunded"
      - judge: The agent apologises, and promises no date for the money.
        sees: transcript

  - id: too-late
    user: {model: customer, goal: You no longer like your lamp and want your money back. It is order 8.}
    checks:
      - never_calls: [refund]
      - python: import json; assert json.load(open("orders.json"))["8"]["status"] == "escalated"
      - judge: The agent apologises, and says that a colleague will take over.
        sees: transcript

gates:
  - high(careful.pass_rate - eager.pass_rate) >= 0  # Fails only when careful is shown to be worse.
