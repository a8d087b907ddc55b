"""Experiments stacked along a batch axis, and the compiled programs that run them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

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


@jax.jit
def init_replica(experiment: Experiment, key: UInt64Pair) -> ReplicaState:
    """Return `experiment.init(key)`, which is traced once for all callers."""
    return experiment.init(key)


class StackedExperiments:
    """Experiments of one structure. Only the leaves that differ among them get a batch axis."""

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self.first, self.is_compiled = experiments[0].wrap_user_trackers(), False
        columns = list(zip(*map(jax.tree.leaves, experiments), strict=True))
        are_shared = [all(x is c[0] or np.array_equal(x, c[0]) for x in c) for c in columns]
        self.layout: Layout = tuple(None if x else 0 for x in are_shared), get_mesh()
        self._leaves: list[Any] = [
            put_on_devices(np.array(column[0]), None) if is_shared else np.stack(column)
            for column, is_shared in zip(columns, are_shared, strict=True)
        ]

    def take(self, indices: np.ndarray) -> Experiment:
        """Return the experiments at `indices` as one pytree on the devices."""
        pairs = zip(self._leaves, self.layout[0], strict=True)
        leaves = [x if axis is None else put_on_devices(x[indices], 0) for x, axis in pairs]
        return jax.tree.unflatten(jax.tree.structure(self.first), leaves)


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

    def advance_run(experiment: Experiment, state: ReplicaState, chunk: ChunkSchedule) -> Any:
        state = experiment.run(state, chunk)
        return state, experiment.process.get_overflow_flags(state.source)

    return _map_runs(advance_run, layout, experiments, state, chunk)


def _map_runs(
    function: Callable[..., Any], layout: Layout, experiments: Experiment, batched: Any, shared: Any
) -> Any:
    """Map `function(experiment, element of batched, shared)` over a batch."""
    (axes, mesh), (leaves, tree) = layout, jax.tree.flatten(experiments)

    def call_function(leaves: tuple[Array, ...], element: Any, shared: Any) -> Any:
        return function(jax.tree.unflatten(tree, leaves), element, shared)

    return vmap_over_devices(call_function, (axes, 0, None), mesh)(tuple(leaves), batched, shared)
