import csv


def totals(path):
    found = {}
    with open(path, encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            found[row["item"]] = found.get(row["item"], 0) + int(row["count"].replace(",", "") or 0)
    return found
