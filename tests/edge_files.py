"""Helpers for the tests of `read_edges`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import jaxgraph as jg


def read_content(content, *arguments, file_name="edges.txt", **options):
    """Write text or bytes to a temporary file, and read it with `read_edges`."""
    with TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return jg.read_edges(path, *arguments, **options)


def get_pairs(network):
    return network.labels[network.edges].tolist()


def get_edge_set(network):
    return set(map(frozenset, get_pairs(network)))
