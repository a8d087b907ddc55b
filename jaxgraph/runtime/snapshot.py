"""The state of an unfinished batch, serialised as bytes."""

from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxgraph.compiler.keys import unwrap_key, wrap_key
from jaxgraph.engine.experiment import ReplicaState
from jaxgraph.runtime.devices import fetch_to_host, put_on_devices


class Snapshot(NamedTuple):
    """A host copy of a batch's state, from which its run can resume.

    Attributes:
        steps: The number of steps that the batch has run.
        overflow_history: The overflows so far, which determine the shapes of the state.
        leaves: The bytes of each leaf of the state.
    """

    steps: int
    overflow_history: tuple[str, ...]
    leaves: list[np.ndarray]

    @classmethod
    def from_state(cls, state: ReplicaState, steps: int, overflow_history: tuple[str, ...]) -> Self:
        """Copy `state` from the devices."""
        leaves = fetch_to_host([*map(unwrap_key, jax.tree.leaves(state))])
        return cls(steps, overflow_history, [leaf.flatten().view(np.uint8) for leaf in leaves])

    def restore(self, initial_state: ReplicaState) -> tuple[ReplicaState, int]:
        """Return the saved state and `steps`, or `initial_state` and 0 if their sizes differ."""
        templates, tree = jax.tree.flatten(initial_state)
        if [unwrap_key(x).nbytes for x in templates] != [len(leaf) for leaf in self.leaves]:
            return initial_state, 0
        return jax.tree.unflatten(tree, map(_restore_leaf, self.leaves, templates)), self.steps


def _restore_leaf(leaf_bytes: np.ndarray, template: Array) -> Array:
    """Return `leaf_bytes` as a device array with the shape and dtype of `template`."""
    data = unwrap_key(template)
    host_array = leaf_bytes.view(data.dtype).reshape(data.shape)
    array = put_on_devices(host_array.copy(), 0)  # a copy, because the buffer will be donated
    return wrap_key(array, template)
