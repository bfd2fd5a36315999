"""Works on folders that an agent may have filled. Nothing here follows a link inside one."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from tempfile import SpooledTemporaryFile
from typing import IO

from pytest_agentbench.store import compressed

_OWNER = stat.S_IRWXU
_SMALL_FILE = 16 * 2**20
_PIECE = 4 * 2**20


def walk(root: Path, skip: Callable[[str], bool] | None = None) -> Iterator[tuple[str, os.stat_result]]:
    """Each entry's path from the root, parents first. The caller may mend a folder before it is entered."""
    pending = [""]
    while pending:
        prefix = pending.pop()
        # With the folder open, the system need not follow the whole path again for each entry.
        folder = os.open(f"{root}/{prefix}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            for entry in os.listdir(folder):
                name = prefix + entry
                if skip is None or not skip(name):
                    found = os.lstat(entry, dir_fd=folder)
                    yield name, found
                    if stat.S_ISDIR(found.st_mode):
                        pending.append(name + "/")
        finally:
            os.close(folder)


def remove(path: Path) -> None:
    """Removes anything, however deep, and whatever permissions it was left with."""
    try:
        if not stat.S_ISDIR(path.lstat().st_mode):
            return path.unlink()
        shutil.rmtree(path)
    except (OSError, RecursionError):
        if os.path.lexists(path):
            start_removing(path).wait()


def start_removing(folder: Path) -> subprocess.Popen[bytes]:
    script = 'rm -rf "$1" || { chmod -R u+rwx "$1"; rm -rf "$1"; }'
    return subprocess.Popen(["sh", "-c", script, "sh", folder.absolute()], stderr=subprocess.DEVNULL)


def make_way(root: Path, name: str) -> Path:
    """Makes each parent of `name` a real folder, so that a write there stays under the root."""
    parts = PurePosixPath(name).parts
    if name.startswith("/") or ".." in parts:
        raise ValueError(f"{name!r} leaves its folder")
    for part in parts[:-1]:
        root = make_folder(root / part)
    return root.joinpath(*parts[-1:])


def make_folder(path: Path) -> Path:
    if path.is_symlink() or not path.is_dir():
        remove(path)
        path.mkdir()
    elif not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        path.chmod(path.stat().st_mode | _OWNER)
    return path


def write_file(root: Path, name: str, content: bytes, mode: int = 0o644) -> None:
    target = make_way(root, name)
    remove(target)
    with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)


def read_file(root: Path, name: str, limit: int = _SMALL_FILE) -> bytes | None:
    """The start of a regular file, or None if there is none or the way to it has a link."""
    path = str(root)
    try:
        for part in name.split("/"):
            found = os.lstat(path := f"{path}/{part}")
            if part == ".." or stat.S_ISLNK(found.st_mode):
                return None
    except OSError:
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    with open(path, "rb") as file:
        return file.read(min(limit, found.st_size))


def lay(source: Path, root: Path, name: str = "", skip: Callable[[str], bool] | None = None) -> None:
    """Copies a file or folder of ours over what is at `name`. The copy is writable."""
    if not source.is_dir():
        _copy(source.resolve(), source.stat(), make_way(root, name))
        return
    top = make_folder(make_way(root, name))
    for inner, found in walk(source, skip):
        _copy(source / inner, found, top / inner)


def copy_folder(source: Path, target: Path) -> str | None:
    """Copies a folder of ours quickly, with its times and modes. Returns what went wrong, if anything."""
    target.mkdir(parents=True, exist_ok=True)
    flags = ["-a", "--reflink=auto"] if sys.platform == "linux" else ["-Rp"]
    done = subprocess.run(["cp", *flags, f"{source}/.", target], capture_output=True, text=True, check=False)
    return done.stderr.strip()[:500] if done.returncode else None


def copy_entry(source: Path, root: Path, name: str) -> None:
    """As `lay`, but a link stays a link."""
    if source.is_symlink():
        _copy(source, source.lstat(), make_way(root, name))
    elif source.exists():
        lay(source, root, name)


def link_chain(path: Path) -> list[Path]:
    """The path, and each that its links lead through."""
    chain = [path]
    while chain[-1].is_symlink():
        chain.append(Path(os.path.normpath(chain[-1].parent / chain[-1].readlink())))
    return chain


def is_under(name: str, folder: str) -> bool:
    return folder in (".", name) or name.startswith(folder + "/")


def _copy(source: Path, found: os.stat_result, target: Path) -> None:
    if stat.S_ISDIR(found.st_mode):
        make_folder(target)
        return
    remove(target)
    if stat.S_ISLNK(found.st_mode):
        target.symlink_to(os.readlink(source))
    elif stat.S_ISREG(found.st_mode):
        shutil.copyfile(source, target)
        target.chmod(0o755 if found.st_mode & stat.S_IXUSR else 0o644)
        os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def pack(
    root: Path,
    names: Iterable[str],
    tar: Path,
    removed: Iterable[str] = (),
    clean: compressed.Change | None = None,
    left_out: set[str] | None = None,
) -> None:
    """Writes files, folders, links and removals as a tar. `clean` may rewrite each file and name.

    With `left_out`, a file that `clean` cannot reach in full is not written, and its name is added there.
    """
    with tarfile.TarFile(tar, "w") as archive:
        for name in removed:
            member = tarfile.TarInfo(_changed_name(name, clean))
            member.type = tarfile.CHRTYPE
            archive.addfile(member)
        for name in names:
            path = root / name
            found = path.lstat()
            member = tarfile.TarInfo(_changed_name(name, clean))
            member.mode, member.mtime = found.st_mode & 0o777, max(0, int(found.st_mtime))
            if stat.S_ISDIR(found.st_mode):
                member.type = tarfile.DIRTYPE
                archive.addfile(member)
            elif stat.S_ISLNK(found.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, _changed_name(os.readlink(path), clean)
                archive.addfile(member)
            elif clean and stat.S_ISREG(found.st_mode):
                with path.open("rb") as file, SpooledTemporaryFile(_PIECE) as cleaned:
                    try:
                        member.size = _copy_changed(file, cleaned, clean, strict=left_out is not None)
                    except compressed.Unsearchable:
                        assert left_out is not None
                        left_out.add(name)
                        continue
                    cleaned.seek(0)
                    archive.addfile(member, cleaned)
            elif stat.S_ISREG(found.st_mode):
                member.size = found.st_size
                with path.open("rb") as file:
                    archive.addfile(member, file)


def unpack(
    tar: Path,
    root: Path,
    only: Callable[[str], bool] | None = None,
    restore: compressed.Change | None = None,
) -> None:
    """Lays a tar of `pack` over the root. `restore` undoes its `clean`."""
    with tarfile.open(tar, "r:") as archive:
        for member in archive:
            name = _changed_name(member.name, restore)
            if only and not only(name):
                continue
            target = make_way(root, name)
            if member.isdir():
                make_folder(target)
                continue
            remove(target)
            if member.issym():
                target.symlink_to(_changed_name(member.linkname, restore))
            elif member.isfile() and (content := archive.extractfile(member)):
                with target.open("xb") as file:
                    if restore:
                        _copy_changed(content, file, restore)
                    else:
                        shutil.copyfileobj(content, file)
                target.chmod(member.mode & 0o777)
                os.utime(target, (member.mtime, member.mtime))


def _changed_name(name: str, change: compressed.Change | None) -> str:
    return os.fsdecode(change(os.fsencode(name))) if change else name


def _copy_changed(
    source: IO[bytes], target: IO[bytes], change: compressed.Change, *, strict: bool = False
) -> int:
    """Returns how many bytes it wrote. Pieces end with their lines, so that no secret is cut in two."""
    written = 0
    while piece := source.read(_PIECE) + source.readline(_PIECE):
        if not written and compressed.is_archive(piece):
            whole = piece + source.read(compressed.MOST_BYTES) + source.readline(_PIECE)
            written += target.write(compressed.changed_inside(change, whole, strict=strict))
            if strict and source.read(1):
                raise compressed.Unsearchable
        else:
            written += target.write(change(piece))
    return written
