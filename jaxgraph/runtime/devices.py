"""Shards replicas over JAX's devices, in one process or in several.

After `jax.distributed.initialize`, every process makes the same calls in the same order.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_MESH_AXIS = "runs"


def get_mesh() -> Mesh | None:
    """Return a mesh of all devices, or None if there is one or `jax.default_device` is set."""
    if jax.device_count() == 1 or jax.config.jax_default_device is not None:
        return None
    return Mesh(np.array(jax.devices()), _MESH_AXIS)


def count_devices() -> int:
    """Return the number of devices over which a batch is sharded."""
    return getattr(get_mesh(), "size", 1)


def put_on_devices(array: np.ndarray, axis: int | None) -> Array:
    """Return `array` sharded along its first axis if `axis` is 0, or replicated if it is None."""
    if (mesh := get_mesh()) is None:
        return jax.device_put(array)
    sharding = NamedSharding(mesh, _get_partition_spec(axis))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def vmap_over_devices(
    function: Callable[..., Any], axes: tuple[Any, ...], mesh: Mesh | None
) -> Callable[..., Any]:
    """Return `jax.vmap(function, axes)`, sharded over any `mesh` with no communication."""
    mapped = jax.vmap(function, axes)
    if mesh is None:
        return mapped
    specs = jax.tree.map(_get_partition_spec, axes, is_leaf=lambda axis: axis is None)
    # `check_vma` rejects a loop whose carry starts at zeros. All outputs are sharded, so it is safe
    # to disable.
    return jax.shard_map(
        mapped, mesh=mesh, in_specs=specs, out_specs=_get_partition_spec(0), check_vma=False
    )


def fetch_to_host(tree: Any) -> Any:
    """Return `tree` with each leaf gathered into a read-only NumPy array, on every process."""
    if _is_multiprocess():
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def broadcast_from_primary(*values: int) -> list[int]:
    """Return the `values` of process 0 on every process.

    Use it for batch sizes and chunk lengths, which depend on local timing or available memory.
    """
    if not _is_multiprocess():
        return list(values)
    return multihost_utils.broadcast_one_to_all(np.array(values, np.int32)).tolist()


def is_equal_on_all_processes(value: int) -> bool:
    """Return whether all processes pass the same `value`. It blocks until all have called it."""
    if not _is_multiprocess():
        return True
    return len(set(multihost_utils.process_allgather(np.int32(value)))) == 1


def synchronize_processes() -> None:
    """Block until all processes have reached this barrier."""
    is_equal_on_all_processes(0)


def is_primary_process() -> bool:
    """Return whether this process writes the files and shows the progress bar."""
    return not _is_multiprocess() or jax.process_index() == 0


def _is_multiprocess() -> bool:
    return jax.process_count() > 1 and get_mesh() is not None


def _get_partition_spec(axis: int | None) -> PartitionSpec:
    return PartitionSpec() if axis is None else PartitionSpec(_MESH_AXIS)
