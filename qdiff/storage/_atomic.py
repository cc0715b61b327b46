"""Replacing a file all at once, or not at all.

A writer locks its draft. The lock ends with the process, so an unlocked draft was left by a kill.
"""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":  # where an open file cannot be deleted, which is lock enough
    import fcntl

FilePath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Open a binary file that replaces ``path`` once it is wholly on the disk.

    The data goes to a temporary file, which is renamed at the end of the block. Temporary files
    that killed processes left in the same folder are removed.

    Parameters
    ----------
    path : path-like
        The file to write. Missing folders are made, and a symbolic link is followed.

    Raises
    ------
    OSError
        If the file cannot be written. Whatever was at ``path`` is then untouched.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, atomic_write(f"{folder}/a.txt") as file:
    ...     file.write(b"whole")
    5
    """
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file. Give a file's name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_drafts(target.parent)
        with _draft(target.parent) as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()
            Path(file.name).replace(target)
    except OSError as error:
        cause = error.strerror or error
        raise OSError(
            error.errno, f"Cannot write {path}: {cause}. Any earlier file there is unchanged."
        ) from error


def remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError):
            if sys.platform == "win32":
                draft.unlink()
                continue
            with draft.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                draft.unlink()


@contextmanager
def _draft(folder: Path) -> Iterator[BinaryIO]:
    while True:
        draft = folder / f".{secrets.token_hex(8)}.partial"
        try:
            with draft.open("xb") as file:
                if sys.platform != "win32":
                    with suppress(OSError):  # a file system without locks
                        fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # else another writer removed it before it was locked
                    yield file
                    return
        finally:
            draft.unlink(missing_ok=True)
