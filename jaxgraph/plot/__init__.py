"""Plotting functions. Each draws on `ax`, or on a new figure, and returns the axes."""

from jaxgraph.plot.errors import mse
from jaxgraph.plot.graphs import degrees, exponent, graph
from jaxgraph.plot.heat_map import surface
from jaxgraph.plot.networks import fit, tracked
from jaxgraph.plot.paths import path

__all__ = ["degrees", "exponent", "fit", "graph", "mse", "path", "surface", "tracked"]
