"""Blocks of time steps: the unit in which sources, regimes and trackers advance."""
