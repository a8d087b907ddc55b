"""Sources with random sizes and parameters, and the same parameters for the Numba baselines."""

from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.special import zeta

import jaxgraph as jg

RHO = 1e-3
SAMPLE_COUNT = 4  # of the kind "multiple"
RECORD_LENGTH = 10**6


class Workload(NamedTuple):
    """A source, the same source's parameters for the baseline, and the target of each regime."""

    source: Any
    baseline_model: Any
    targets: np.ndarray
    description: str


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_noisy_optimum(key: jax.Array, regime: jax.Array, optima: jax.Array) -> jax.Array:
    return optima[regime] + jax.random.normal(key, optima.shape[1:])


def _follow_edge(graph: jg.GraphView, rng: jg.RandomGenerator, _: jax.Array) -> jax.Array:
    node = graph.sample_node(rng)
    neighbor = graph.sample_neighbor(rng, node)
    return jax.numpy.where(neighbor < 0, node, neighbor)


def _rewire_edge(graph: jg.MutableGraph, rng: jg.RandomGenerator) -> None:
    node, new = graph.sample_node(rng), graph.sample_node(rng)
    old = graph.sample_neighbor(rng, node)
    graph.remove_edge(node, old, where=graph.add_edge(node, new, where=old >= 0))


SAMPLERS = {
    "graph": jg.UniformNode(),
    "walk": jg.RandomWalk(0.1),
    "friend": jg.RandomNeighbor(),
    "custom": jg.CustomSampler(_follow_edge),
    "noisy": jg.NoisyDegree(1),
    "multiple": jg.MultipleNodes(SAMPLE_COUNT),
}


def build_workload(kind: str, rng: np.random.Generator, replicas: int) -> Workload:
    """Return a source of the given `kind`, with a random regime count, size and parameters."""
    regime_count = round(sample_log_uniform(rng, 1, 10))
    size = round(sample_log_uniform(rng, 2, 64))
    chain = jg.MarkovChain(
        (1 - regime_count * np.eye(regime_count)) / max(regime_count - 1, 1), RHO
    )
    regime_scales = rng.uniform(0.3, 1, regime_count)
    description = f"{regime_count} regimes, {size} entries"
    regime_scales /= regime_scales.max()
    if kind in (*SAMPLERS, "rule"):
        nodes = round(sample_log_uniform(rng, 10, min(1e5, 1e7 / replicas)))
        p = rng.uniform(0, 0.9) * regime_scales
        q = sample_log_uniform(rng, 0.01, 1) * regime_scales[::-1]
        if kind == "rule":
            source = jg.RandomGraph(_rewire_edge, rate=q, nodes=nodes, chain=chain)
            description = f"{regime_count} regimes, N={nodes} rate={q.max():.2f}"
            return Workload(
                source, (p, q, nodes, 24, 1.0), np.zeros((regime_count, 24)), description
            )
        sampler = SAMPLERS[kind]
        source = jg.DuplicationDeletion(p, q, nodes=nodes, chain=chain, sampler=sampler)
        pmfs = source.compute_stationary_pmfs()
        description = f"{regime_count} regimes, N={nodes} p={p.max():.2f}"
        model = p, q, nodes, pmfs.shape[1], getattr(sampler, "jump", 1) + 0.0
        return Workload(source, model, pmfs, f"{description} q={q.max():.2f}")
    if kind == "growing":
        p = rng.uniform(0, 0.45) * regime_scales
        q = sample_log_uniform(rng, 0.01, 1) * regime_scales[::-1]
        pmfs = np.array(
            [jg.analytic.limit_degrees(*rates, 1, bins=128) for rates in zip(p, q, strict=True)]
        )
        source = jg.DuplicationDeletion(p, q, 1, nodes=2, chain=chain)
        return Workload(
            source, (p, q, 127), pmfs, f"{regime_count} regimes, p={p.max():.2f} q={q.max():.2f}"
        )
    if kind == "recorded":
        nodes = round(sample_log_uniform(rng, 3e4, 3e5))
        endpoints = rng.integers(nodes, size=(RECORD_LENGTH, 2))
        network = jg.read_edges(pd.DataFrame(endpoints, columns=["source", "target"]))
        size = int(network.degrees.max()) + 1
        model = network.edges, network.contacts, size
        return Workload(jg.RecordedNetwork(network), model, np.zeros((1, size)), f"N={nodes}")
    if kind in ("pmf", "schedule"):
        pmfs = rng.dirichlet(np.ones(size), regime_count)
        return Workload(jg.SwitchingPmf(pmfs, chain), pmfs.cumsum(1), pmfs, description)
    if kind == "kernel":
        kernels = rng.dirichlet(np.ones(size), (regime_count, size))
        pmfs = jg.analytic.stationary(kernels)
        return Workload(jg.SwitchingKernel(kernels, chain), kernels.cumsum(2), pmfs, description)
    if kind == "zipf":
        exponents = 2 + regime_scales
        pmfs = np.insert(
            np.arange(1, 256) ** -exponents[:, None] / zeta(exponents)[:, None], 0, 0, axis=1
        )
        return Workload(
            jg.SwitchingZipf(exponents, chain), (exponents, 255), pmfs, f"{regime_count} regimes"
        )
    optima = rng.normal(size=(regime_count, size := max(size // 2, 2))).astype(np.float32)
    source = jg.Regression(optima, chain)
    if kind == "draws":
        source = jg.SwitchingDraws(
            _sample_noisy_optimum, optima, chain, parameters={"optima": optima}
        )
    return Workload(source, optima, optima, f"{regime_count} regimes, {size} entries")
