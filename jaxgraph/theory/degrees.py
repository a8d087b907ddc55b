"""The expected degree distribution of a graph model after a finite number of steps."""

from typing import Any

import numpy as np

from jaxgraph.analytic import transient
from jaxgraph.core.memory import get_host_memory_limit, validate_memory
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import NoFormulaError, validate_finite_array, validate_integer
from jaxgraph.graphs.model import DuplicationDeletion
from jaxgraph.regimes import Schedule, get_chain_or_default
from jaxgraph.sources.source import validate_graph_model


def expected_degrees(
    model: DuplicationDeletion, steps: ArrayLike, *, bins: int | None = None
) -> ResultArray:
    """Return the exact expected degree distribution of the graphs that `evolve` simulates.

    Args:
        model: A graph model with `isolation="allow"`.
        steps: A number of steps, or a list of them.
        bins: The number of degrees to return, from 0. The default omits a probability below 1e-13.

    Returns:
        The expected fraction of nodes with each degree, with a row for each of a list of `steps`.

    >>> expected_degrees(DuplicationDeletion(0.4, 0.1, nodes=6), 0, bins=4).tolist()
    [0.0, 0.0, 1.0, 0.0]
    """
    if not isinstance(validate_graph_model(model), DuplicationDeletion):
        raise NoFormulaError(f"expected_degrees requires a DuplicationDeletion; got {model}.")
    if model.isolation != "allow":
        raise NoFormulaError(
            f"expected_degrees requires isolation='allow'; got {model.isolation!r}, with which the "
            "degree distribution has no closed recursion."
        )
    chain, start = get_chain_or_default(model.chain), model.resolved_initial_graph
    if isinstance(chain, Schedule):
        last_step = validate_integer("steps", validate_finite_array("steps", steps).max(), 0)
        description = f"A schedule of {last_step:,} steps"
        memory_limit = min(get_host_memory_limit(), 2**32)
        validate_memory(64 * last_step, description, "reduce `steps`", memory_limit)
        interval_indices = np.searchsorted(chain.jumps, np.arange(last_step + 1), "right")
        regime_options: dict[str, Any] = {"regimes": np.array(chain.regimes)[interval_indices]}
    else:
        regime_options = {"generator": chain.rates, "initial": chain.initial_law}
    p, q, r = model.regime_parameters
    return transient.expected_degrees(
        p,
        q,
        r if model.is_growing else 0,
        nodes=start.nodes,
        steps=steps,
        start=np.bincount(start.degrees) / start.nodes,
        spare_newborn=model.spare_newborn,
        bins=bins,
        **regime_options,
    )
