"""Benchmarks of jaxgraph against the baselines in `peers/`. Run `python -m benchmarks.NAME`."""
