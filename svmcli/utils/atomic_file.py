"""Atomic file replacement: a failure at any point leaves the existing file intact."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from svmcli.errors import SvmcliError

# The interrupt handler removes these, because it exits without unwinding the stack.
pending_temporary_files: set[Path] = set()

_DESCRIPTOR_PATH = re.compile(r"(?:/dev|/proc/(?P<pid>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>[0-9]{1,9})")
_MAX_SYMLINK_DEPTH = 40


def _match_descriptor_path(path: str | os.PathLike[str]) -> re.Match[str] | None:
    """Follow symlinks one at a time, because `realpath` would continue to the descriptor's file."""
    current = Path(path)
    for _ in range(_MAX_SYMLINK_DEPTH):
        current = Path(os.path.realpath(current.parent), current.name)
        if (match := _DESCRIPTOR_PATH.fullmatch(str(current))) or not current.is_symlink():
            return match
        current = current.parent / current.readlink()
    return None


def find_descriptor(path: str | os.PathLike[str]) -> int | None:
    """Return this process's file descriptor that `path` refers to, such as 1 for /dev/stdout."""
    match = _match_descriptor_path(path)
    return int(match["descriptor"]) if match and match["pid"] in (None, str(os.getpid())) else None


def is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Return False for a device, a pipe or a file descriptor, which can only be written in place."""
    return not _match_descriptor_path(path) and (os.path.isfile(path) or not os.path.exists(path))


def remove_temporary_files() -> None:
    for path in list(pending_temporary_files):
        path.unlink(missing_ok=True)


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a temporary file that is synced and renamed to `path` if the block succeeds."""
    path, is_atomic = Path(path), True
    try:
        if not (is_atomic := is_replaceable(path)):
            # Writing to the descriptor itself preserves its offset and its append mode.
            descriptor = find_descriptor(path)
            with path.open("ab") if descriptor is None else open(descriptor, "wb", closefd=False) as stream:
                yield stream
            return
        resolved_path = path.resolve()
        temporary_path = resolved_path.with_name(f".svmcli-{secrets.token_hex(6)}.tmp")
        pending_temporary_files.add(temporary_path)
        try:
            with temporary_path.open("xb") as stream:
                if resolved_path.exists():
                    shutil.copymode(resolved_path, temporary_path)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            temporary_path.replace(resolved_path)
        finally:
            temporary_path.unlink(missing_ok=True)
            pending_temporary_files.discard(temporary_path)
    except OSError as error:
        detail = " Any existing file there is unchanged." if is_atomic else ""
        raise SvmcliError(f"cannot write {path}: {error.strerror}.{detail}") from None
