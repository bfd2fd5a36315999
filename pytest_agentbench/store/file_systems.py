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
    return file_system_of(path).startswith(_SHARED)


def file_system_of(path: Path) -> str:
    """Returns its kind, such as `ext4`, or an empty text if that is not known."""
    import psutil

    real = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of two mounts at one place, the later one shows.
    top = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return top.fstype if top else ""
