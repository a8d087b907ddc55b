"""The number of worker threads, and the JAX settings that they inherit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import ceil
from typing import Any

import jax
import psutil

from jaxgraph.core import cgroups


def count_cores() -> int:
    """Return the cores that the affinity mask and the CPU quota leave this process."""
    process = psutil.Process()
    count = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    return ceil(min(count, cgroups.get_cpu_limit()))


def capture_jax_settings() -> Callable[[], Any]:
    """Return a context manager that gives a worker thread this thread's JAX settings."""
    options = [x for x in vars(jax).values() if isinstance(x, type(jax.default_matmul_precision))]
    values = [(option, option.value) for option in options]
    is_jit_disabled = jax.config.jax_disable_jit

    @contextmanager
    def apply_settings() -> Iterator[None]:
        with jax.disable_jit(is_jit_disabled), ExitStack() as stack:
            for option, value in values:
                if option.value != value:
                    stack.enter_context(option(value))
            yield

    return apply_settings
