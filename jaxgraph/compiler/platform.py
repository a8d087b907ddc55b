"""The device in use, and the choices that depend on its platform."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_batching import sequential_vmap

from jaxgraph.core.memory import get_host_memory_limit


def get_device() -> Any:
    """Return the device of `jax.default_device`, or else the first of this process."""
    device = jax.config.jax_default_device
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def get_device_memory_limit() -> int:
    """Return the bytes that a job may allocate on the default device."""
    device = get_device()
    if limit := (device.memory_stats() or {}).get("bytes_limit"):
        return limit
    if "cuda" not in device.client.platform_version.lower():
        return get_host_memory_limit()
    from jaxgraph.compiler.cuda import get_total_memory  # loads LLVM

    # The `cuda_async` and `platform` allocators report no limit. This is the default allocator's.
    return get_total_memory(device.local_hardware_id) * 3 // 4


def is_cpu() -> bool:
    """Return whether the default device is a CPU."""
    return get_device().platform == "cpu"


def map_sequentially_on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`. On a CPU, an enclosing `vmap` becomes a loop around it.

    Only one element's temporary arrays exist at a time, and they stay in the cache.
    """
    if not is_cpu():
        return function(*arguments)
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
    if closed.effects:  # such as a debugging print, which a custom rule cannot carry
        return function(*arguments)

    def evaluate(constants: Any, inputs: Any) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *inputs)

    # Derivatives bypass the loop, because JAX gets their shapes wrong under nested `vmap`s.
    call: Any = jax.custom_jvp(lambda *inputs: sequential_vmap(evaluate)(*inputs))
    call.defjvp(partial(jax.jvp, evaluate))
    results = call(list(closed.consts), jax.tree.leaves(arguments))
    return jax.tree.unflatten(jax.tree.structure(outputs), results)
