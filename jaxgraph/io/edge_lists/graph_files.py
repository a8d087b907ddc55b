"""Formats that declare their nodes: GML, GraphML, GEXF and MatrixMarket."""

import io
import re
import warnings
from functools import partial
from typing import Any, NoReturn
from xml.etree.ElementTree import ParseError

import numpy as np

from jaxgraph.io.edge_lists.attributes import select_time_columns
from jaxgraph.io.edge_lists.errors import raise_input_error
from jaxgraph.io.edge_lists.formats import Document
from jaxgraph.io.edge_lists.konect import BIPARTITE_MESSAGE
from jaxgraph.io.edge_lists.rows import EdgeRows, validate_row_count


def parse_graph_file(document: Document, columns: Any) -> EdgeRows:
    """Parse GML, GraphML or GEXF with NetworkX. Each directed or parallel edge is a row."""
    import networkx as nx

    try:
        with warnings.catch_warnings(action="ignore"):  # about attributes that are not used here
            graph = _read_networkx_graph(document)
    except (nx.NetworkXError, ParseError, ValueError, LookupError, TypeError) as error:
        message = f"is not valid {document.format} ({str(error).rstrip('.')})"
        raise_input_error(document.name, f"{message}: correct it, or export it again")
    edges = list(graph.edges(data=True))
    if document.format != "GML":
        _validate_edge_count(document, len(edges))
    if document.format == "GEXF":
        edges = _expand_spells(edges)

    indices = {node: index for index, node in enumerate(graph)}
    labels = [str(label) for _, label in graph.nodes(data="label") if label is not None]
    if document.format != "GML" or len(set(labels)) < len(graph):
        labels = [*map(str, graph)]

    def raise_row_error(row_index: int, message: str) -> NoReturn:
        source, target = (labels[indices[node]] for node in edges[row_index][:2])
        raise_input_error(f"{document.name}, edge {source!r} to {target!r},", message)

    attributes = [edge[2] for edge in edges]
    endpoints = np.array([(indices[a], indices[b]) for a, b, _ in edges], np.int32).reshape(-1, 2)
    time_columns = select_time_columns(attributes, columns, raise_row_error)
    return EdgeRows(np.array(labels, "T"), endpoints, raise_row_error, time_columns)


def parse_matrix_market(document: Document) -> EdgeRows:
    """Parse an adjacency matrix. Each stored non-zero entry is a row, and labels start at "1"."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    # Network Repository writes the banner with one %.
    data = re.sub(rb"(?i)\s*%+ ?MatrixMarket", b"%%MatrixMarket", document.data, count=1)

    def call_reader(reader: Any) -> Any:
        try:
            return reader(io.BytesIO(data))
        except (ValueError, OverflowError) as error:
            message = f"is not valid MatrixMarket ({str(error).rstrip('.')}): correct it"
            raise_input_error(document.name, message)

    def raise_row_error(row_index: int, message: str) -> NoReturn:
        raise_input_error(f"{document.name}, entry {row_index + 1},", message)

    row_count, column_count, entry_count, _, _, symmetry = call_reader(mminfo)
    validate_row_count(document.name, max(row_count, entry_count))
    if row_count != column_count:
        raise_input_error(document.name, BIPARTITE_MESSAGE)
    matrix = coo_array(call_reader(partial(mmread, spmatrix=False)))
    is_edge = (matrix.data != 0) & ((matrix.row >= matrix.col) | (symmetry == "general"))
    labels = np.arange(1, row_count + 1).astype("T")
    return EdgeRows(labels, np.stack(matrix.coords, 1)[is_edge], raise_row_error)


def _read_networkx_graph(document: Document) -> Any:
    import networkx as nx

    # NetworkX rejects a mix of directed and undirected edges, and direction is ignored here.
    if document.format == "GraphML":
        data = re.sub(rb"""\sdirected=["'](true|false)["']""", b"", document.data)
        return nx.read_graphml(io.BytesIO(data), force_multigraph=True)
    if document.format == "GEXF":
        data = re.sub(rb"""\stype=["'](directed|undirected|mutual)["']""", b"", document.data)
        # It accepts few spellings of the namespace, and only "date" leaves times as text.
        data = re.sub(rb"""\s(xmlns|timeformat)=["'][^"']*["']""", b"", data)
        data = data.replace(b"<gexf", b'<gexf xmlns="http://www.gexf.net/1.2draft"', 1)
        data = re.sub(rb"<graph\b", b'<graph timeformat="date"', data, count=1)
        return nx.read_gexf(io.BytesIO(data))
    # NetworkX rejects parallel edges unless they are declared, which other writers do not do.
    text = re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", document.data.decode(), count=1)
    return nx.parse_gml(text, label=None)


def _expand_spells(edges: list[Any]) -> list[Any]:
    """Return one edge for each GEXF spell, with its start as its time, if every edge has one."""
    expanded = [
        (source, target, {"time": start} | attributes)
        for source, target, attributes in edges
        for start, _ in attributes.get("spells") or [(attributes.get("start"), None)]
    ]
    return expanded if all(edge[2]["time"] is not None for edge in expanded) else edges


def _validate_edge_count(document: Document, edge_count: int) -> None:
    """Reject XML with edges that NetworkX skips: those of nested or additional graphs."""
    elements = re.findall(rb"(?s)<!--.*?-->|<!\[CDATA\[.*?]]>|(<edge\s)", document.data)
    if (element_count := sum(map(bool, elements))) > edge_count:
        message = f"has {element_count:,} edge elements, but {edge_count:,} in its first graph"
        raise_input_error(document.name, f"{message}: export one graph, with no nested graphs")
