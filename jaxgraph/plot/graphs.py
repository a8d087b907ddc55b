"""Plots of graphs and their degree distributions."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from jaxgraph.analytic import has_limit_law, power_law_exponent
from jaxgraph.core.types import ArrayLike, ResultArray
from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_finite_array,
    validate_probabilities,
)
from jaxgraph.graphs.network import Network
from jaxgraph.graphs.results import Graph, Graphs
from jaxgraph.plot.axes import get_or_create_axes
from jaxgraph.plot.labels import escape_text, format_axis_label

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes

_MAX_NODES = 2000


def degrees(
    laws: Graphs | Graph | Network | ArrayLike, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a degree distribution with a logarithmic vertical axis.

    If it extends beyond degree 50, the degree axis is symlog, so that degree 0 stays visible.

    Args:
        laws: A `Graph`, a `Network` or the result of `evolve`, whose mean final degree
            distribution is drawn as points. A probability vector indexed by degree is drawn as a
            line.
        label: The legend entry.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    pmf = _compute_degree_pmf(laws)
    ax, label = get_or_create_axes(ax), label and escape_text(label)
    if isinstance(laws, Graphs | Graph | Network):
        support = np.flatnonzero(pmf)
        ax.plot(support, pmf[support], "o", ms=3, label=label)
    else:
        support = np.flatnonzero(pmf > 1e-9)
        ax.plot(support, pmf[support], lw=1.2, label=label)
    if support.max(initial=0) > 50:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(-0.2, ax.dataLim.x1 * 1.3)
    ax.set(xlabel="degree", ylabel="fraction of nodes", yscale="log")
    if label:
        ax.legend(fontsize="small")
    return ax


def exponent(r: float = 1.0, *, ax: Axes | None = None) -> Axes:
    """Plot contours of the limiting degree distribution's power-law exponent over p and q.

    The regions with a geometric tail and with no limiting distribution are labelled.

    Args:
        r: The growth probability, in (0, 1].
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    from matplotlib.colors import BoundaryNorm

    growth_probability = validate_probabilities("r", r, [0])
    validate_condition(
        growth_probability > 0, "r", r, "has no power law for any p and q: pass r > 0"
    )
    p, q = np.meshgrid(*[np.linspace(0, 1, 601)] * 2)
    ax, levels = get_or_create_axes(ax), [1, 1.5, 2, 2.5, 3, 4, 6, 10]
    beta = power_law_exponent(p, q, r)
    contours = ax.contourf(
        p, q, beta, levels, extend="max", norm=BoundaryNorm(levels, 256, extend="max")
    )
    ax.figure.colorbar(contours, label=r"exponent $\beta$", format="{x:g}")
    has_no_limit = ~has_limit_law(p, q, r)
    for name, region in {
        "geometric tail": np.isnan(beta) & ~has_no_limit,
        "no limiting distribution": has_no_limit,
    }.items():
        ax.text(p[region].mean(), q[region].mean(), name, ha="center", rotation=90, va="center")
    ax.set(xlabel=format_axis_label("p"), ylabel=format_axis_label("q"), title=f"$r = {r:g}$")
    return ax


def graph(graph: Graph | Network, *, ax: Axes | None = None) -> Axes:
    """Draw each component of a graph in a spring layout, with node size increasing with degree.

    Args:
        graph: A `Network` or one replica from `evolve`, such as `graphs[0]`, of up to 2,000 nodes.
        ax: The axes to draw on. The default is a new figure.

    Returns:
        The axes.
    """
    import networkx as nx

    if not isinstance(graph, Graph | Network):
        problem = "is not a Graph: select one replica, such as `graphs[0]`, or pass a Network"
        raise_value_error("graph", graph, problem)
    if graph.nodes > _MAX_NODES:
        raise_value_error(
            "graph", graph, f"exceeds the limit of {_MAX_NODES:,} nodes: use plot.degrees"
        )
    ax, nx_graph = get_or_create_axes(ax), Graph(graph.nodes, graph.edges).to_networkx()
    positions = _compute_layout(nx_graph)
    nx.draw_networkx_edges(nx_graph, positions, edge_color="0.6", width=0.6, ax=ax)
    max_size = min(90, 6000 / max(graph.nodes, 1))  # in square points
    sizes = max_size * (0.25 + 0.75 * graph.degrees / graph.degrees.max(initial=1))
    nx.draw_networkx_nodes(
        nx_graph, positions, node_size=sizes, edgecolors="w", linewidths=0.3, ax=ax
    )
    ax.set_axis_off()
    return ax


def _compute_degree_pmf(distribution: Graphs | Graph | Network | ArrayLike) -> ResultArray:
    """Return the fraction of nodes with each degree, for the argument of `degrees`."""
    if isinstance(distribution, Graph | Network):
        return np.bincount(distribution.degrees) / distribution.nodes
    if isinstance(distribution, Graphs):
        counts = (
            distribution.degree_counts[:, -1]
            if distribution.degree_counts.ndim == 3
            else distribution.degree_counts
        )
        return (counts / counts.sum(1, keepdims=True)).mean(0)
    pmf = validate_finite_array("laws", distribution, [1])
    if pmf.max() > 1:
        hint = "for the degree of each node, pass `np.bincount(degrees) / len(degrees)`"
        raise_value_error("laws", distribution, f"is not a probability vector: {hint}")
    return validate_probabilities("laws", pmf)


def _compute_layout(graph: nx.Graph) -> dict[int, np.ndarray]:
    """Return node positions that pack the components in rows, each with an area equal to its size.

    In one spring layout of the whole graph, repulsion would shrink each component to a point.
    """
    import networkx as nx

    positions, x, y, row_height = dict[int, np.ndarray](), 0.0, 0.0, 0.0
    for nodes in sorted(nx.connected_components(graph), key=len, reverse=True):
        side = len(nodes) ** 0.5
        if x + side > 1.2 * len(graph) ** 0.5:
            x, y, row_height = 0, y - row_height, 0
        centre, radius = (x + side / 2, y - side / 2), 0.5 * (side - 0.7)
        positions |= nx.spring_layout(graph.subgraph(nodes), scale=radius, center=centre, seed=0)
        x, row_height = x + side, max(row_height, side)
    return positions
