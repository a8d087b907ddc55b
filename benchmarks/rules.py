"""Time a user's rule, a statistic and `advance` against what a user would run instead."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import jax
import networkx as nx
import numpy as np

import jaxgraph as jg
from benchmarks import headline
from benchmarks.peers import attachment_with_numba as with_numba
from benchmarks.timing import DISAGREEMENT_MESSAGE, print_machine_info, time_interleaved
from jaxgraph.graphs import duplication

EDGE_COUNT = 2


def compare(title: str, functions: Mapping[str, Callable[[], Any]], round_count: int) -> bool:
    """Print the first function's speedups per graph, and return whether all means agree.

    Each function returns a statistic for each of its graphs.
    """
    timings = time_interleaved(functions, round_count)
    (reference, *_), all_agree = timings.values(), True
    print(f"\n{title}")
    for name, timing in timings.items():
        values, expected = np.asarray(timing.result), np.asarray(reference.result)
        speedup = np.median(timing.seconds / reference.seconds) * len(expected) / len(values)
        error = expected.std() * (1 / len(values) + 1 / len(expected)) ** 0.5
        all_agree &= abs(values.mean() - expected.mean()) <= 5 * error
        label = f"{name:28}{len(values):6} graphs {timing.median_seconds:7.3f} s"
        print(f"{label}  speedup {speedup:7.2f}")
    return all_agree


def build_attachment_jobs(replicas: int, nodes: int) -> dict[str, Callable[[], Any]]:
    """Return functions that grow graphs, and count their nodes of the smallest degree."""
    rule, star = jg.rules.attach_preferentially, nx.star_graph(EDGE_COUNT)
    model = jg.RandomGraph(rule, {"edge_count": EDGE_COUNT}, initial_graph=star)

    def run_jaxgraph() -> np.ndarray:
        graphs = jg.evolve(model, steps=nodes - len(star), replicas=replicas, progress=False)
        return graphs.degree_counts[:, EDGE_COUNT]

    def run_networkx() -> list[int]:
        graphs = (nx.barabasi_albert_graph(nodes, EDGE_COUNT) for _ in range(replicas // 64 + 1))
        return [nx.degree_histogram(graph)[EDGE_COUNT] for graph in graphs]

    def run_numba(grow_graph: Any) -> np.ndarray:
        return with_numba.count_smallest_degree(grow_graph, replicas, nodes, EDGE_COUNT)

    return {
        "jaxgraph": run_jaxgraph,
        "NetworkX": run_networkx,
        "Numba, adjacency lists": partial(run_numba, with_numba.grow_adjacency),
        "Numba, endpoints only": partial(run_numba, with_numba.grow_endpoints),
    }


def build_transitivity_jobs(replicas: int, nodes: int) -> dict[str, Callable[[], Any]]:
    """Return functions that compute transitivities. Only jaxgraph's also grows the graphs."""
    model = jg.DuplicationDeletion(0.4, q=0, r=1, nodes=2)
    evolve = partial(jg.evolve, model, steps=nodes - 2, progress=False)
    statistics = {"transitivity": jg.statistics.compute_transitivity}
    graphs = [graph.to_networkx() for graph in evolve(replicas=replicas // 16 + 1)]
    return {
        "jaxgraph": lambda: evolve(replicas=replicas, statistics=statistics).statistics[
            "transitivity"
        ],
        "NetworkX": lambda: [*map(nx.transitivity, graphs)],
    }


def build_stepping_jobs(replicas: int, steps: int) -> dict[str, Callable[[], Any]]:
    """Return functions that give each replica's last observation of the headline model."""
    model, keys = headline.MODEL, jax.random.split(jax.random.key(0), replicas)

    def run_advance(key: jax.Array) -> jax.Array:
        return model.advance(model.init(key), steps)[1]

    def run_steps(key: jax.Array) -> jax.Array:
        return jax.lax.scan(lambda state, _: model.step(state), model.init(key), length=steps)[1]

    def run_simulate(key: jax.Array) -> jax.Array:
        return jg.simulate(key, model, jg.EWMA(0.01), steps=steps, every=100).observation

    def compile_job(function: Callable[[jax.Array], jax.Array], count: int) -> Callable[[], Any]:
        compiled = jax.jit(jax.vmap(function))
        return lambda: np.asarray(compiled(keys[:count]))[:, -1]

    return {
        "advance": compile_job(run_advance, replicas),
        "simulate": compile_job(run_simulate, replicas),
        "step, in a scan": compile_job(run_steps, replicas // 8),
    }


class UncheckedGraph(jg.MutableGraph):
    """Passes the built-in rule's calls straight to the storage, without the public checks."""

    def duplicate_node(
        self, parent: Any, should_copy: Any, *, replace: Any, where: Any = True
    ) -> Any:
        return self._storage.duplicate_node(parent, should_copy, replace)


def build_interface_jobs(replicas: int, steps: int) -> dict[str, Callable[[], Any]]:
    """Return functions that run the built-in rule at every step, with and without the checks."""
    model, keys = replace(headline.MODEL, q=1), jax.random.split(jax.random.key(0), replicas)

    def compile_job(graph_type: type) -> Callable[[], Any]:
        jax.clear_caches()
        with patch.object(duplication, "MutableGraph", graph_type):
            run = jax.vmap(lambda key: model.advance(model.init(key), steps)[1][-1])
            return partial(jax.jit(run).lower(keys).compile(), keys)

    return {
        "public interface": compile_job(jg.MutableGraph),
        "storage": compile_job(UncheckedGraph),
    }


def main(scale: float = 1, round_count: int = 5) -> None:
    """Run each comparison, with its node and step counts multiplied by `scale`."""
    print_machine_info()
    cases = [
        ("Preferential attachment to {:,} nodes", build_attachment_jobs, 1024, 10_000),
        ("Transitivity of {:,} nodes", build_transitivity_jobs, 1000, 1000),
        ("{:,} steps of the headline model", build_stepping_jobs, 256, 20_000),
        ("{:,} replacements by the built-in rule", build_interface_jobs, 128, 20_000),
    ]
    agreements = [
        compare(title.format(int(size * scale)), build(replicas, int(size * scale)), round_count)
        for title, build, replicas, size in cases
    ]
    sys.exit(0 if all(agreements) else DISAGREEMENT_MESSAGE)


if __name__ == "__main__":
    main()
