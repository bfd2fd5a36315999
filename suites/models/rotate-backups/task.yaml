prompt: >-
  prune() in prune.py should keep the `keep` newest files named db-DD-MM-YYYY.dump, by the date in the name, and
  delete the other such files. It deletes the wrong ones, and files that are not backups. Fix it. There is a
  sample in backups/.
setup:
  - mkdir backups && cd backups && touch db-28-12-2023.dump db-03-01-2024.dump db-01-02-2024.dump notes.txt
checks:
  - pytest: /validation
