"""Plots of sample paths."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxgraph.core.validation import raise_value_error, validate_integer
from jaxgraph.plot.axes import get_or_create_axes
from jaxgraph.studies.simulate import Runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def path(runs: Runs, entry: int, *, ax: Axes | None = None) -> Axes:
    """Plot one entry of the estimate and of its target against the step.

    For a batch of runs, the first is drawn. If all have the same target, as under a `Schedule`,
    their mean is drawn too. A complex entry is drawn as its magnitude.

    Args:
        runs: The result of `simulate`, optionally batched by `vmap`.
        entry: The index into the flattened estimate. For a graph, it is the degree.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    if not isinstance(runs, Runs):
        raise_value_error("runs", runs, "is not a Runs object: pass the result of `simulate`")
    step = np.reshape(runs.step, (-1, runs.step.shape[-1]))
    estimate, target = (
        np.concatenate([np.reshape(x, (*step.shape, -1)) for x in jax.tree.leaves(tree)], -1)
        for tree in (runs.estimate, runs.target)
    )
    entry = validate_integer("entry", entry, 0, estimate.shape[-1] - 1)
    estimate, target = estimate[..., entry], target[..., entry]
    label = f"magnitude of entry {entry}" if np.iscomplexobj(target) else f"entry {entry}"
    if np.iscomplexobj(target):
        estimate, target = abs(estimate), abs(target)
    ax = get_or_create_axes(ax)
    ax.plot(step[0], estimate[0], lw=0.8, label="estimate")
    if len(estimate) > 1 and (target == target[0]).all():
        ax.plot(step[0], estimate.mean(0), lw=1.5, label=f"mean of {len(estimate):,} runs")
    ax.step(step[0], target[0], "k:", where="post", label=f"{runs.target_name} target")
    ax.set(xlabel="step", ylabel=label)
    ax.legend(fontsize="small")
    return ax
