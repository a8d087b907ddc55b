"""Utilities for all layers: components, validation, random streams, precision and memory."""
