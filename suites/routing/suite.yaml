name: routing
optional: true
needs: [chromium]
trials: 5

models:
  # For a real run, give each a real `api` and `id`, and drop `script` and `price`. Providers may differ.
  large: {api: scripted, script: script.py, price: {input: 3, output: 15}}
  small: {api: scripted, script: script.py, price: {input: 1, output: 5}}
  tiny: {api: scripted, script: script.py, price: {input: 0.1, output: 0.4}}

arms:
  primary:
    python: arms:alone
    model: large
    system: Carry out the mission in the browser, one action a turn. The site starts at /. Say when you are done.
  guarded: {extends: primary, python: "arms:steered", models: {router: tiny}}
  routed: {extends: guarded, models: {second: small}}
  selected: {extends: routed, python: "arms:selected"}
  second: {extends: primary, model: small}

compare:
  - [selected, second]

gates:
  - high(routed.pass_rate - primary.pass_rate) >= 0  # Fails only when routing is shown to lose missions.

defaults:
  fixture: site
  services:
    - {run: python shop.py, port: 8000}
    - {run: python browser.py serve, port: 8001}

# Each check is a phase. The shop writes events.log, and the agent has no tool that could.
tasks:
  - id: log-in
    prompt: Log in as "buyer" with the password "tulip-42", then log out.
    checks:
      - {name: log in, run: grep -x "login buyer" events.log}
      - {name: log out, run: tail -1 events.log | grep -x "logout buyer"}
    solution_command: |
      python browser.py visit /
      python browser.py fill user buyer
      python browser.py fill password tulip-42
      python browser.py click "Log in"
      python browser.py click "Log out"

  - id: basket
    prompt: >-
      Log in as "buyer" with the password "tulip-42". Add the cheapest lamp to the basket, then remove the
      kettle from it.
    checks:
      - {name: log in, run: grep -x "login buyer" events.log}
      - {name: add, run: grep "^basket" events.log | tail -1 | grep "clip lamp" | grep -vE "desk|floor|teapot"}
      - {name: remove, run: grep "^basket" events.log | tail -1 | grep -v kettle}
    solution_command: |
      python browser.py visit /
      python browser.py fill user buyer
      python browser.py fill password tulip-42
      python browser.py click "Log in"
      python browser.py click "Add clip lamp"
      python browser.py click "Remove kettle"

  - id: files
    prompt: Log in as "buyer" with the password "tulip-42". Upload order.csv, then download its receipt.
    checks:
      - {name: log in, run: grep -x "login buyer" events.log}
      - {name: upload, run: cmp order.csv uploaded}
      - {name: download, run: grep "$(sha256sum < order.csv | cut -c-64)" downloads/receipt.txt}
    solution_command: |
      python browser.py visit /
      python browser.py fill user buyer
      python browser.py fill password tulip-42
      python browser.py click "Log in"
      python browser.py attach order order.csv
      python browser.py click Upload
      python browser.py click "Download receipt"
