"""Reads edge lists and graph files as a `Network`."""
