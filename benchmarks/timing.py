"""Time and memory measurements that the benchmarks share."""

import os
import resource
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter
from typing import Any, NamedTuple

import jax
import numpy as np

DISAGREEMENT_MESSAGE = "The results of a baseline disagree with those of jaxgraph."


class Timing(NamedTuple):
    """The result of a function's first call, and the durations of all its calls."""

    result: Any
    first_seconds: float  # includes compilation
    seconds: np.ndarray  # one entry per later call

    @property
    def median_seconds(self) -> float:
        """The median duration, excluding the first call."""
        return float(np.median(self.seconds))


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function()` and the seconds elapsed until it is ready."""
    start = perf_counter()
    return jax.block_until_ready(function()), perf_counter() - start


def time_interleaved(
    functions: Mapping[str, Callable[[], Any]], round_count: int = 5
) -> dict[str, Timing]:
    """Time a warm-up call of each function, then `round_count` rounds of one call each.

    Interleaving the calls makes a change in machine load affect all functions equally.
    """
    first_calls = {name: time_call(function) for name, function in functions.items()}
    seconds = np.array([[time_call(f)[1] for f in functions.values()] for _ in range(round_count)])
    return {name: Timing(*first_calls[name], seconds[:, i]) for i, name in enumerate(functions)}


def call_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, which has its own peak memory and an empty JIT cache."""
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def get_peak_memory_bytes() -> int:
    """Return the maximum resident set size of this process."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit


def print_machine_info() -> None:
    """Print the JAX version, the device kind and the CPU count."""
    print(f"jax {jax.__version__}, {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
