prompt: >-
  count.sh breaks on file names that have spaces in them. Fix it.
tags: [shell, easy]
checks:
  - run: |
      folder="$TMPDIR/my notes" && mkdir "$folder"
      seq 17 > "$folder/to do.txt" && seq 25 > "$folder/done.txt"
      test "$(sh count.sh "$folder")" = 42
