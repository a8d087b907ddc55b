"""Creation of a command's output directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path


@contextmanager
def create_output_directory(out: Path, result_filename: str) -> Iterator[Path]:
    """Create and yield the first of `out`, `out-2`, ... that does not contain `result_filename`.

    Enter it before any computation, so that an invalid path fails early. A directory that it
    created is removed on exit if it is still empty.
    """
    candidates = (out if n == 1 else Path(f"{out.resolve()}-{n}") for n in count(1))
    directory = next(path for path in candidates if not (path / result_filename).exists())
    is_new = not directory.exists()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"--out={out} cannot be created ({error.strerror}): pass a writable directory."
        ) from None
    try:
        yield directory
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()
