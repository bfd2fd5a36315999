# The stand-in model. It knows the solutions, and uses them more often when it is told to read first.
rules:
  - system: Read the code first
    chance: 0.9
    steps:
      - shell: cat ./*.*
      - lay: "{task}/solution"
      - say: I read the code and made the change.
  - system: programmer\. Make
    chance: 0.55
    steps:
      - lay: "{task}/solution"
      - say: I made the change.
  - steps:
      - shell: ls
      - say: This looks right as it is.
