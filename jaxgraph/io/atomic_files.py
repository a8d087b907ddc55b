"""File locks and atomic replacement, so that no crash or concurrent writer corrupts a file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic, sleep

REPLACE_TIMEOUT = 5.0
"""Seconds to wait for a reader, which on Windows prevents a file from being replaced."""

_LOCK_TIMEOUT = 1.0


class FileInUseError(PermissionError):
    """Another program has the file open."""


@contextmanager
def lock_file(name: str, path: Path) -> Iterator[None]:
    """Hold the exclusive right to write `path`, which is the value of the argument `name`.

    The operating system releases the lock if the process terminates.
    """
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock_path = path.with_name(f".{path.name}.lock")
    lock = FileLock(lock_path, _LOCK_TIMEOUT)
    try:
        lock.acquire()
    except Timeout:
        hint = "wait for it to finish, or pass another path"
        raise ValueError(f"{name}={str(path)!r} is in use by another sweep: {hint}.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            lock_path.unlink()  # before the release, so that no other holder loses its file
        lock.release()


def replace_file(path: Path, content: bytes, timeout: float) -> None:
    """Write `content` to a temporary file and rename that to `path`. The caller holds `lock_file`.

    Raise `FileInUseError` if another program blocks the rename for `timeout` seconds.
    """
    temporary_path, deadline = path.with_name(f".{path.name}.partial"), monotonic() + timeout
    try:
        try:
            with temporary_path.open("wb") as file:
                with suppress(OSError):  # `path` may be new, or its file system may have no modes
                    shutil.copymode(path, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            message = f"{error.strerror}, so any earlier version is unchanged"
            raise OSError(error.errno, message, str(path)) from None
        while not _try_rename(temporary_path, path):
            if monotonic() >= deadline:
                raise FileInUseError(f"{path} is open in another program, and was not updated.")
            sleep(0.05)
    finally:
        temporary_path.unlink(missing_ok=True)


def _try_rename(source: Path, destination: Path) -> bool:
    try:
        os.replace(source, destination)
    except PermissionError:
        return False
    return True
