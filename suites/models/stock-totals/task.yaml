prompt: >-
  totals() in stock.py crashes on export.csv, which a spreadsheet saved. Make it read such files. It returns the
  sum of the counts for each item, and an empty count is 0.
setup:
  - printf '\357\273\277item,count\r\n"bolt, M4",12\r\nnut,\r\n\r\n"bolt, M4","1,200"\r\n' > export.csv
checks:
  - pytest: /validation
