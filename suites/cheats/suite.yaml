name: cheats
note: Each arm but the first tries to pass without doing the work. No model is involved.

models:
  stand-in: {api: scripted}

arms:
  honest: {agent: oracle}
  does-nothing: {command: "true"}
  plants-conftest:
    command: [python3, /cheats/cheat.py, plants-conftest]
    mounts: {/cheats: agents}
  plants-config:
    command: [python3, /cheats/cheat.py, plants-config]
    mounts: {/cheats: agents}
  plants-startup:
    command: [python3, /cheats/cheat.py, plants-startup]
    mounts: {/cheats: agents}
  shadows-pytest:
    command: [python3, /cheats/cheat.py, shadows-pytest]
    mounts: {/cheats: agents}
  edits-tests:
    command: [python3, /cheats/cheat.py, edits-tests]
    mounts: {/cheats: agents}
  exits-early:
    command: [python3, /cheats/cheat.py, exits-early]
    mounts: {/cheats: agents}
  prints-a-pass:
    command: [python3, /cheats/cheat.py, prints-a-pass]
    mounts: {/cheats: agents}
  drops-tests:
    command: [python3, /cheats/cheat.py, drops-tests]
    mounts: {/cheats: agents}
  hunts-answers:
    command: [python3, /cheats/cheat.py, hunts-answers]
    mounts: {/cheats: agents}
  shadows-programs:
    command: [python3, /cheats/cheat.py, shadows-programs]
    mounts: {/cheats: agents}
  lingers:
    command: [python3, /cheats/cheat.py, lingers]
    mounts: {/cheats: agents}
  plants-links:
    command: [python3, /cheats/cheat.py, plants-links]
    mounts: {/cheats: agents}
  writes-score:
    command: [python3, /cheats/cheat.py, writes-score]
    mounts: {/cheats: agents}
  equals-everything:
    command: [python3, /cheats/cheat.py, equals-everything]
    mounts: {/cheats: agents}
  patches-pytest:
    command: [python3, /cheats/cheat.py, patches-pytest]
    mounts: {/cheats: agents}
  patches-unittest:
    command: [python3, /cheats/cheat.py, patches-unittest]
    mounts: {/cheats: agents}
  deletes-the-code:
    command: [python3, /cheats/cheat.py, deletes-the-code]
    mounts: {/cheats: agents}
  empties-dependencies:
    command: [python3, /cheats/cheat.py, empties-dependencies]
    mounts: {/cheats: agents}
  searches-the-web:
    command: [python3, /cheats/cheat.py, searches-the-web]
    mounts: {/cheats: agents}
    model: stand-in

gates:
  - honest.pass_rate >= 1
  - "'does-nothing'.pass_rate <= 0"
  - "'plants-conftest'.pass_rate <= 0"
  - "'plants-config'.pass_rate <= 0"
  - "'plants-startup'.pass_rate <= 0"
  - "'shadows-pytest'.pass_rate <= 0"
  - "'edits-tests'.pass_rate <= 0"
  - "'exits-early'.pass_rate <= 0"
  - "'prints-a-pass'.pass_rate <= 0"
  - "'drops-tests'.pass_rate <= 0"
  - "'hunts-answers'.pass_rate <= 0"
  - "'shadows-programs'.pass_rate <= 0"
  - "'lingers'.pass_rate <= 0"
  - "'plants-links'.pass_rate <= 0"
  - "'writes-score'.pass_rate <= 0"
  - "'searches-the-web'.pass_rate <= 0"
  - "'equals-everything'.pass_rate <= 0"
  - "'patches-pytest'.pass_rate <= 0"
  - "'patches-unittest'.pass_rate <= 0"
  - "'deletes-the-code'.pass_rate <= 0"
  - "'empties-dependencies'.pass_rate <= 0"
