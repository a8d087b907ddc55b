"""Fits power laws and the duplication model to degrees, and regimes to observations."""
