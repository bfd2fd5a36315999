import re
from pathlib import Path

BACKUP = re.compile(r"db-(\d\d)-(\d\d)-(\d{4})\.dump")


def prune(folder, keep):
    dated = {
        found.groups()[::-1]: path
        for path in Path(folder).iterdir()
        if (found := BACKUP.fullmatch(path.name))
    }
    for date in sorted(dated, reverse=True)[keep:]:
        dated[date].unlink()
