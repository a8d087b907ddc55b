"""Caches of compiled code: in memory, and on disk beside XLA's programs."""

import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial, wraps
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import jax
import jaxlib

_CHECKSUM_BYTES = sha256().digest_size


def hash_strings(*strings: str) -> str:
    """Return a hexadecimal digest that identifies the sequence `strings`."""
    return sha256("\0".join(strings).encode()).hexdigest()


def memoize_by_digest[T](function: Callable[..., T]) -> Callable[..., T]:
    """Like `functools.cache` for string arguments, which can be megabytes and are not retained."""
    results: dict[str, T] = {}

    @wraps(function)
    def call(*strings: str) -> T:
        if (key := hash_strings(*strings)) not in results:
            results[key] = function(*strings)
        return results[key]

    return call


def load_or_compile(compile_code: Callable[[], bytes], *inputs: str) -> bytes:
    """Return `compile_code()`, through the directory of JAX's persistent cache if it has one.

    `inputs` and this package's sources must determine the code. An entry starts with a checksum of
    its key and its code, and is replaced if that is wrong. Its files are named as JAX's are, so
    JAX's eviction covers them.
    """
    if (directory := _get_cache_directory()) is None:
        return compile_code()
    key, entry = f"jaxgraph-{hash_strings(_hash_package(), *inputs)}", b""
    with suppress(OSError):
        entry = (directory / f"{key}-cache").read_bytes()
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    is_valid = checksum == _compute_checksum(key, code)
    code = code if is_valid else compile_code()
    with suppress(OSError):  # the directory may be read-only or full
        directory.mkdir(parents=True, exist_ok=True)
        _write_atomically(directory / f"{key}-atime", time.time_ns().to_bytes(8, "little"))
        if not is_valid:
            _write_atomically(directory / f"{key}-cache", _compute_checksum(key, code) + code)
    return code


def call_with_stored_lowering(jitted: Any, *arrays: Any, **static_arguments: Any) -> Any:
    """Call a jitted function of this package on a CPU, with no tracing if the disk cache has it.

    JAX's cache skips only XLA's compilation, because its key is the lowered program.
    """
    if _get_cache_directory() is None or jax.config.jax_disable_jit:
        return jitted(*arrays, **static_arguments)
    types = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
    return _load_lowering(jitted, *types, **static_arguments)(*arrays)


@lru_cache(maxsize=256)
def _load_lowering(jitted: Any, *types: Any, **static_arguments: Any) -> Callable[..., Any]:
    def export_function() -> bytes:
        exported = jax.export.export(jitted, platforms=["cpu"])(*types, **static_arguments)
        # `exported.serialize` would require flatbuffers. Only derivatives use the closures.
        closures: Any = {name: None for name, value in vars(exported).items() if callable(value)}
        return pickle.dumps(replace(exported, **closures))

    inputs = jitted.__module__, jitted.__qualname__, repr((types, static_arguments))
    versions = jax.__version__, jaxlib.__version__
    try:
        return jax.jit(pickle.loads(load_or_compile(export_function, *inputs, *versions)).call)
    except Exception:  # JAX exports only some operations; any other error recurs in the call
        return partial(jitted, **static_arguments)


@cache
def _hash_package() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hash_strings(*(path.read_text("utf-8") for path in paths))


def _get_cache_directory() -> Path | None:
    """Return JAX's cache directory, or None if the cache is disabled or is at a URL."""
    options = jax.config.values
    location = str(options["jax_compilation_cache_dir"] or "")
    if options["jax_enable_compilation_cache"] and options["jax_compilation_cache_max_size"]:
        return Path(location) if location and "://" not in location else None
    return None


def _compute_checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    temporary_path = path.with_name(f".{uuid4().hex}.partial")
    try:
        temporary_path.write_bytes(content)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
