"""Changes what an archive or a compressed file holds, so that a secret in it can be taken out and put back."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import lzma
import os
import re
import string
import sys
import tarfile
import zipfile
import zlib
from base64 import b85decode, b85encode
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from io import BufferedIOBase, BytesIO

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MOST_BYTES = 256 * 2**20
"""Of a file, and of what it holds at all depths together. A small file can hold any amount."""
_MOST_DEPTH = 8
Change = Callable[[bytes], bytes]

_ZIP = b"PK\x03\x04"
_NOT_READ = (
    *(b"PACK\0", b"# v2 git bundle", b"# v3 git bundle"),
    *(b"7z\xbc\xaf", b"Rar!\x1a", b'\x04"M\x18', b"LZIP\x01", b"\x1f\x9d", b"]\0\0"),
)
"""How git's packs begin, and 7z, RAR, LZ4, lzip, compress and lzma files."""
_BINARY_HUNK = re.compile(
    rb"^(?:(?P<before>index \w+\.\.)(?P<id>\w+)(?P<after>[ \d]*\nGIT binary patch\n))?"
    rb"(?P<kind>literal|delta) \d+\n(?P<lines>(?:[A-Za-z]\S+\n)+)",
    re.MULTILINE,
)
_FILE_HEADER = re.compile(rb'diff --git .*? "?b/(.*?)"?\n')
_LENGTHS = f" {string.ascii_uppercase}{string.ascii_lowercase}".encode()
"""A line of such a hunk begins with the letter for how many bytes it holds."""
_UNREADABLE = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError),
)


class Unsearchable(Exception):
    """A file is compressed, and not all that it holds could be read."""


def _inflated(data: bytes, most: int) -> bytes:
    reader = zlib.decompressobj()
    content = reader.decompress(data, most)
    if len(content) < most and (not reader.eof or reader.unused_data):
        raise ValueError("not one whole stream")
    return content


def _read(opener: Callable[[BytesIO], BufferedIOBase], data: bytes, most: int) -> bytes:
    with opener(BytesIO(data)) as file:
        return file.read(most)


_STREAMS: dict[tuple[bytes, ...], tuple[Callable[[bytes, int], bytes], Change]] = {
    (b"\x1f\x8b",): (partial(_read, gzip.open), gzip.compress),
    (b"BZh",): (partial(_read, bz2.open), bz2.compress),
    (b"\xfd7zXZ",): (partial(_read, lzma.open), lzma.compress),
    (b"(\xb5/\xfd",): (partial(_read, zstd.open), zstd.compress),
    (b"x\x01", b"x^", b"x\x9c", b"x\xda"): (_inflated, zlib.compress),  # As git stores a new object.
}


def _is_tar(start: bytes) -> bool:
    return start.startswith(b"ustar", 257)


def is_archive(start: bytes) -> bool:
    return _is_tar(start) or start.startswith((_ZIP, *_NOT_READ)) or any(map(start.startswith, _STREAMS))


def changed_inside(change: Change, data: bytes, *, strict: bool = False) -> bytes:
    """Applies the change to what the data holds or, if that alters nothing, to the data itself.

    If `strict`, it raises `Unsearchable` for data that the change cannot reach in full.
    """
    return _Repacker(change, strict).changed(data)


def changed_in_patch(change: Change, patch: bytes, left_out: set[str] | None = None) -> bytes:
    """Applies the change to a git patch, and to the binary files that git has deflated into it.

    With `left_out`, a file that the change cannot reach in full is emptied, and its name is added there.
    """
    strict = left_out is not None

    def hunk(found: re.Match[bytes]) -> bytes:
        with suppress(*_UNREADABLE, Unsearchable):
            data = b"".join(b85decode(line[1:])[: _LENGTHS.index(line[0])] for line in found["lines"].split())
            old = _inflated(data, MOST_BYTES)
            if len(old) < MOST_BYTES and found["kind"] == b"literal":  # A delta has its file in pieces.
                new = changed_inside(change, old, strict=strict)
                return found[0] if new == old else _hunk_of(new, found)
        header = _FILE_HEADER.match(patch, patch.rfind(b"\ndiff --git ", 0, found.start()) + 1)
        if left_out is None or header is None:
            return found[0]
        left_out.add(header[1].decode(errors="replace"))
        return _hunk_of(b"", found)

    return change(_BINARY_HUNK.sub(hunk, patch))


def _hunk_of(content: bytes, old: re.Match[bytes]) -> bytes:
    """Git checks a file's size and id, and an archive that was packed again has others."""
    before, name, after = (old[part] or b"" for part in ("before", "id", "after"))
    if name:
        blob = b"blob %d\0%b" % (len(content), content)
        name = hashlib.new("sha1" if len(name) == 40 else "sha256", blob).hexdigest().encode()
    data = zlib.compress(content)
    parts = (data[start : start + 52] for start in range(0, len(data), 52))
    lines = (b"%c%b\n" % (_LENGTHS[len(part)], b85encode(part, pad=True)) for part in parts)
    return b"%b%b%bliteral %d\n%b" % (before, name, after, len(content), b"".join(lines))


class _Repacker:
    """Unpacks one file and the archives in it, and packs again those whose content has changed."""

    def __init__(self, change: Change, strict: bool) -> None:
        self._change, self._strict = change, strict
        self._room = MOST_BYTES

    def changed(self, data: bytes, depth: int = 0) -> bytes:
        if not is_archive(data):
            return self._change(data)
        if depth < _MOST_DEPTH and self._room > 0 and not data.startswith(_NOT_READ):
            repack = self._tar if _is_tar(data) else self._zip if data.startswith(_ZIP) else self._stream
            with suppress(*_UNREADABLE):
                return repack(data, depth + 1) or self._change(data)
        if self._strict and not data.isascii():  # A text such as "x^2" only begins like a zlib stream.
            raise Unsearchable
        return self._change(data)

    def _take(self, size: int) -> None:
        self._room -= size
        if self._room <= 0:
            raise ValueError("too much to look into")

    def _stream(self, data: bytes, depth: int) -> bytes | None:
        decompress, compress = next(pair for starts, pair in _STREAMS.items() if data.startswith(starts))
        self._take(len(old := decompress(data, self._room)))
        return None if (new := self.changed(old, depth)) == old else compress(new)

    def _zip(self, data: bytes, depth: int) -> bytes | None:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = archive.infolist()
            self._take(sum(member.file_size for member in members))
            old = [archive.read(member) for member in members]
        if (new := [self.changed(content, depth) for content in old]) == old:
            return None
        with zipfile.ZipFile(repacked := BytesIO(), "w") as archive:
            for member, content in zip(map(copy, members), new, strict=True):
                member.filename = self._change(member.filename.encode()).decode()
                archive.writestr(member, content)
        return repacked.getvalue()

    def _tar(self, data: bytes, depth: int) -> bytes | None:
        """A tar is not compressed, so only what is compressed in it takes room."""
        with tarfile.open(fileobj=BytesIO(data), mode="r:") as archive:
            members = archive.getmembers()
            end = data[archive.offset :]
        if not end or end.strip(b"\0") or any(member.issparse() for member in members):
            raise ValueError("more or less than its files")
        old = [data[each.offset_data : each.offset_data + each.size * each.isfile()] for each in members]
        if (new := [self.changed(content, depth) for content in old]) == old:
            return None
        with tarfile.open(fileobj=(repacked := BytesIO()), mode="w") as archive:
            for member, content in zip(members, new, strict=True):
                member.size, member.pax_headers = len(content), {}
                member.name, member.linkname = (
                    os.fsdecode(self._change(os.fsencode(name))) for name in (member.name, member.linkname)
                )
                archive.addfile(member, BytesIO(content))
        return repacked.getvalue()
