"""The commands' settings for JAX's persistent compilation cache, which holds kernels too."""

import os
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

import jax
from platformdirs import user_cache_path

_MAX_CACHE_BYTES = 2**28


def configure_compilation_cache() -> None:
    """Cache all programs, by default in the user's cache directory if that is writable."""
    _set_default("jax_persistent_cache_min_compile_time_secs", 0)  # few of ours take JAX's 1 s
    has_directory = jax.config.jax_compilation_cache_dir is not None
    has_directory |= "JAX_COMPILATION_CACHE_DIR" in os.environ
    if jax.config.jax_enable_compilation_cache and not has_directory:
        with suppress(OSError):
            directory = user_cache_path("jaxgraph", appauthor=False)
            directory.mkdir(0o700, parents=True, exist_ok=True)  # private: it holds native code
            TemporaryFile(dir=directory).close()
            jax.config.update("jax_compilation_cache_dir", str(directory))
            _set_default("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)


def _set_default(option: str, value: Any) -> None:
    """Set JAX's `option`, unless its environment variable does."""
    if option.upper() not in os.environ:
        jax.config.update(option, value)
