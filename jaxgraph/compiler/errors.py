"""The exception that makes a function fall back to XLA, and the warning that reports it."""

import warnings
from functools import cache


class UnsupportedError(Exception):
    """The function has a primitive, a dtype or a size for which the compiler has no rule."""


class FallbackWarning(RuntimeWarning):
    """A function cannot be compiled to a kernel, so XLA runs it, with the same result but slower.

    The message names the unsupported operation. Each message is issued once in a process.
    """


@cache
def warn_of_fallback(reason: str, hint: str) -> None:
    """Warn that `reason` prevents a kernel, unless this process has already done so."""
    warnings.warn(
        f"jaxgraph cannot compile a kernel: {reason}. XLA runs the function instead, which is "
        f"correct but slower, especially on a GPU. To avoid that, {hint}; or else silence this "
        'with warnings.simplefilter("ignore", jaxgraph.FallbackWarning).',
        FallbackWarning,
        stacklevel=1,
    )
