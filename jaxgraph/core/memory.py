"""The host's memory limit, and the validation of an allocation's size against a limit."""

from functools import cache

import psutil

from jaxgraph.core import cgroups


def get_host_memory_limit() -> int:
    """Return three quarters of the bytes of physical memory or the cgroup limit, if lower."""
    return int(min(_get_physical_memory(), cgroups.get_memory_limit())) * 3 // 4


@cache
def _get_physical_memory() -> int:
    return psutil.virtual_memory().total


def validate_memory(
    required_bytes: float, description: str, hint: str, limit: float | None = None
) -> None:
    """Raise `ValueError` if `required_bytes` exceeds `limit`.

    Args:
        required_bytes: The estimated size of the allocation.
        description: What is allocated, as the subject of the error message.
        hint: How to reduce the size, for the error message.
        limit: The limit in bytes. The default is `get_host_memory_limit()`.
    """
    limit = get_host_memory_limit() if limit is None else limit
    if required_bytes > limit:
        raise ValueError(
            f"{description} needs about {required_bytes / 2**30:,.1f} GiB of memory, "
            f"and the limit is {limit / 2**30:,.1f} GiB: {hint}."
        )
