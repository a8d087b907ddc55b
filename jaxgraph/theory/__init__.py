"""Exact errors and degree distributions of models, from the array formulas in `analytic`."""

from jaxgraph.theory import formulas as formulas  # registers them
