"""Where SQLite's write-ahead log is unsafe: it needs memory that all readers share, which these cannot give."""

from __future__ import annotations

from pathlib import Path

_SHARED = (
    "nfs",
    "cifs",
    "smb",
    "9p",
    "fuse",
    "virtiofs",
    "vboxsf",
    "afs",
    "ceph",
    "lustre",
    "gpfs",
    "drvfs",
    "webdav",
)


def is_shared_file_system(path: Path) -> bool:
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place, the later one shows.
    top = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return top is not None and top.fstype.startswith(_SHARED)
