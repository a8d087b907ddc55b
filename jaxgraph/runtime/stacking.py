"""Experiments stacked along a batch axis, and the compiled programs that run them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxgraph.core.streams import UInt64Pair
from jaxgraph.engine.experiment import Experiment, ReplicaState
from jaxgraph.engine.schedule import ChunkSchedule
from jaxgraph.runtime.devices import get_mesh, put_on_devices, vmap_over_devices

type Layout = tuple[tuple[int | None, ...], Mesh | None]
"""The batch axis of each leaf, or None if all experiments share it; and the device mesh."""

_MAX_HOST_ARGUMENT_BYTES = 2**16
_MAX_PROGRAM_COUNT = 32  # each holds about 6 MB

_traced_layouts: list[Layout] = []  # one for each program of `advance_batch`


@jax.jit
def init_replica(experiment: Experiment, key: UInt64Pair) -> ReplicaState:
    """Return `experiment.init(key)`, which is traced once for all callers."""
    return experiment.init(key)


class StackedExperiments:
    """Experiments of one structure. Only the leaves that differ among them get a batch axis."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self.first, self.is_compiled = experiments[0].wrap_user_trackers(), False
        columns = list(zip(*map(jax.tree.leaves, experiments), strict=True))
        are_shared = [all(_are_equal(x, column[0]) for x in column) for column in columns]
        self.layout: Layout = tuple(None if x else 0 for x in are_shared), get_mesh()
        self._leaves: list[Any] = [
            _prepare_argument(_convert_to_array(column[0]), None)
            if is_shared
            else _convert_to_array(column)
            for column, is_shared in zip(columns, are_shared, strict=True)
        ]

    def take(self, indices: np.ndarray) -> Experiment:
        """Return the experiments at `indices` as one pytree, an argument of the batch programs."""
        pairs = zip(self._leaves, self.layout[0], strict=True)
        leaves = [x if a is None else _prepare_argument(x.take(indices, 0), 0) for x, a in pairs]
        return jax.tree.unflatten(jax.tree.structure(self.first), leaves)


def _are_equal(first: Any, second: Any) -> bool:
    return first is second or np.asarray(first).tobytes() == np.asarray(second).tobytes()


def _convert_to_array(values: Any) -> np.ndarray:
    """Return a NumPy copy of `values`, in the dtype that it has on a device."""
    array = np.array(values)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


def _prepare_argument(array: np.ndarray, axis: int | None) -> Any:
    """Put `array` on the devices, unless each call can transfer it in less time."""
    is_small = array.nbytes <= _MAX_HOST_ARGUMENT_BYTES and get_mesh() is None
    return array if is_small else put_on_devices(array, axis)


@partial(jax.jit, static_argnames="layout")
def init_batch(
    experiments: Experiment, replicas: Array, seed: UInt64Pair, layout: Layout
) -> ReplicaState:
    """Return the initial states of the runs whose replica indices are `replicas`."""

    def init_run(experiment: Experiment, replica: Array, seed: UInt64Pair) -> ReplicaState:
        return init_replica(experiment, seed.fold_in(replica))

    return _map_runs(init_run, layout, experiments, replicas, seed)


@partial(jax.jit, static_argnames="layout", donate_argnames="state")
def advance_batch(
    experiments: Experiment, state: ReplicaState, chunk: ChunkSchedule, layout: Layout
) -> tuple[ReplicaState, dict[str, Array]]:
    """Return the states after `chunk`, and each run's overflow flags."""
    _traced_layouts.append(layout)

    def advance_run(experiment: Experiment, state: ReplicaState, chunk: ChunkSchedule) -> Any:
        state = experiment.run(state, chunk)
        return state, experiment.process.get_overflow_flags(state.source)

    return _map_runs(advance_run, layout, experiments, state, chunk)


def release_excess_programs() -> None:
    """Free all batch programs if there are too many. JAX's own caches would keep thousands."""
    if len(_traced_layouts) > _MAX_PROGRAM_COUNT:
        _traced_layouts.clear()
        for function in init_replica, init_batch, advance_batch:
            cast(Any, function).clear_cache()


def _map_runs(
    function: Callable[..., Any], layout: Layout, experiments: Experiment, batched: Any, shared: Any
) -> Any:
    """Map `function(experiment, element of batched, shared)` over a batch."""
    (axes, mesh), (leaves, tree) = layout, jax.tree.flatten(experiments)

    def call_function(leaves: tuple[Array, ...], element: Any, shared: Any) -> Any:
        return function(jax.tree.unflatten(tree, leaves), element, shared)

    return vmap_over_devices(call_function, (axes, 0, None), mesh)(tuple(leaves), batched, shared)
