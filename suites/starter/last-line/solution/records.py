def read_records(text):
    """One `name=value` pair a line. Blank lines are skipped."""
    records = []
    for line in text.split("\n"):
        if line.strip():
            name, _, value = line.partition("=")
            records.append((name.strip(), value.strip()))
    return records
