"""One file for each format of report, and the words, tables and charts that they share."""
