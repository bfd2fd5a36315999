#!/bin/sh
# Prints the total number of lines in the .txt files of a folder.
total=0
for file in "$1"/*.txt; do
    total=$((total + $(wc -l < "$file")))
done
echo $total
