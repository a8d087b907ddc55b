"""From each segment's changes to a graph's degree counts, to the targets of a block."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxgraph.compiler import call_ref_kernel, for_range


def accumulate_counts(
    counts: Any, changes: Array, *, normalize: bool, min_degree: int = 0
) -> tuple[Array, Array]:
    """Return the final `counts`, and those after each row of `changes` as counts or a distribution.

    Degrees below `min_degree` are omitted. XLA's `cumsum` would take longer than the simulation.
    """

    def accumulate_rows(refs: tuple[Any, Any], changes: Any) -> None:
        counts, targets = refs

        def accumulate_row(row: Array) -> None:
            def add_change(degree: Array) -> None:
                counts[degree] += changes[row, degree]
                total[...] += counts[degree]

            def write_target(degree: Array) -> None:
                count = counts[degree].astype(targets.dtype)
                targets[row, degree] = count / total[...] if normalize else count

            total = jax.new_ref(jnp.int32(0))
            for_range(min_degree, len(counts), add_change)
            for_range(min_degree, len(counts), write_target)

        for_range(0, len(changes), accumulate_row)

    targets = jnp.zeros(changes.shape, float if normalize else "int32")
    return call_ref_kernel(accumulate_rows, (counts, targets), changes)[0]
