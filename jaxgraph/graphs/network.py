"""A real network: a simple graph, and the sequence of contacts that formed it."""

from __future__ import annotations

from datetime import timedelta
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.core.validation import (
    raise_value_error,
    validate_condition,
    validate_finite_array,
    validate_integer,
    validate_positive,
)

if TYPE_CHECKING:
    import networkx as nx


class Network:
    """A simple graph and its contacts, as returned by `read_edges`.

    A contact is an input row that joins two different nodes. An edge is a pair of nodes with at
    least one contact.

    Attributes:
        labels: The label of each node.
        edges: Node indices with shape [edge, 2]. Each pair occurs once, in order of first contact.
        contacts: The edge index of each contact, sorted by time and then by position in the file.
        times: The time of each contact, or None.
        loops: The number of dropped rows that joined a node to itself.
        incomplete_row_count: The number of dropped rows that lacked an endpoint.
        removed_row_count: The number of dropped rows of a KONECT `dynamic` file: the removals and
            the additions that they cancel.
    """

    def __init__(
        self,
        labels: np.ndarray,
        endpoints: np.ndarray,
        times: np.ndarray | None = None,
        *,
        incomplete_row_count: int = 0,
        removed_row_count: int = 0,
    ) -> None:
        """`endpoints` has two node indices for each row, including loops and repeats."""
        self.incomplete_row_count, self.removed_row_count = incomplete_row_count, removed_row_count
        is_contact = endpoints[:, 0] != endpoints[:, 1]
        self.labels, self.loops = labels, len(endpoints) - np.count_nonzero(is_contact)
        if self.loops:
            endpoints = endpoints.compress(is_contact, 0)
            times = None if times is None else times[is_contact]
        if times is not None and (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            endpoints, times = endpoints.take(order, 0), times[order]
        self.times = times
        self.edges, self.contacts = _deduplicate_edges(endpoints.astype(np.int32, copy=False))

    @property
    def nodes(self) -> int:
        """The number of nodes, including isolated ones."""
        return len(self.labels)

    @property
    def repeats(self) -> int:
        """The number of contacts that repeat an earlier pair, in either direction."""
        return len(self.contacts) - len(self.edges)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of neighbours of each node."""
        return np.bincount(self.edges.ravel(), minlength=self.nodes)

    @property
    def clock(self) -> np.ndarray:
        """`times`, or the contact indices 0, 1, ... if `times` is None."""
        return np.arange(len(self.contacts)) if self.times is None else self.times

    def first(self, contacts: int) -> Network:
        """Return the subnetwork of the first `contacts` contacts and their endpoints."""
        return self._slice_contacts(slice(validate_integer("contacts", contacts, 0)))

    def between(self, start: Any, stop: Any) -> Network:
        """Return the subnetwork of the contacts with `start <= clock < stop`, like `first`."""
        bounds = self._validate_time("start", start), self._validate_time("stop", stop)
        return self._slice_contacts(slice(*(np.searchsorted(self.clock, x) for x in bounds)))

    def duration(self, name: str, value: Any) -> Any:
        """Validate `value` as a positive duration on the scale of `clock`.

        Args:
            name: The name of the argument, for error messages.
            value: A timedelta or a string such as "7 days" if the times are dates, or else a
                number.

        Returns:
            A `numpy.timedelta64` if the times are dates, or else a float.
        """
        if self.clock.dtype.kind != "M":
            if isinstance(value, str | timedelta | np.timedelta64):
                unit = "of contacts" if self.times is None else "in their unit (a day is 86400 s)"
                problem = f"requires times that are dates: pass a number {unit}"
                raise_value_error(name, value, problem)
            return validate_positive(name, value, [0]).item()
        import pandas as pd

        has_unit = isinstance(value, timedelta | np.timedelta64) or str(value)[-1:].isalpha()
        duration = pd.to_timedelta(str(value).replace("d", "D"), errors="coerce")
        if not (has_unit and duration > timedelta(0)):
            problem = "is not a positive duration with a unit: pass one such as '7 days' or '12h'"
            raise_value_error(name, value, problem)
        return duration.to_timedelta64()

    def to_networkx(self) -> nx.Graph:
        """Return a `networkx.Graph` whose nodes are the labels."""
        import networkx as nx

        graph = nx.empty_graph(self.labels.tolist())
        graph.add_edges_from(self.labels[self.edges].tolist())
        return graph

    @cached_property
    def digest(self) -> str:
        """A SHA-256 prefix of `edges`, `contacts` and `clock`, which determine a run's results."""
        hasher = sha256()
        for array in self.edges, self.contacts, self.clock:
            hasher.update(np.ascontiguousarray(array).view(np.uint8).data)
        return hasher.hexdigest()[:16]

    def __str__(self) -> str:
        dropped = [f"{self.repeats:,} repeats", f"{self.loops:,} loops"]
        if self.incomplete_row_count:
            dropped.append(f"{self.incomplete_row_count:,} rows that lack an endpoint")
        if self.removed_row_count:
            dropped.append(f"{self.removed_row_count:,} rows of removed edges")
        has_times = self.times is not None and len(self.times)
        time_range = f", from time {self.clock[0]} to {self.clock[-1]}" if has_times else ""
        sizes = f"{self.nodes:,} nodes and {len(self.edges):,} edges"
        return f"{sizes}{time_range}, without {', '.join(dropped[:-1])} and {dropped[-1]}"

    def __repr__(self) -> str:
        sizes = f"nodes={self.nodes}, edges={len(self.edges)}, repeats={self.repeats}"
        return f"Network({sizes}, loops={self.loops}, sha256={self.digest!r})"

    def _validate_time(self, name: str, value: Any) -> Any:
        """Return the argument `name` as a value that is comparable with `clock`."""
        if self.clock.dtype.kind != "M":
            validate_finite_array(name, value, [0])
            return value
        import pandas as pd

        time = pd.to_datetime(str(value), format="ISO8601", errors="coerce")
        problem = "is not a date: pass an ISO 8601 date such as '2024-01-31'"
        validate_condition(not pd.isna(time), name, value, problem)
        return time.to_datetime64()

    def _slice_contacts(self, rows: slice) -> Network:
        """Return the subnetwork of `contacts[rows]`, without isolated nodes."""
        node_indices, endpoints = np.unique(self.edges[self.contacts[rows]], return_inverse=True)
        times = None if self.times is None else self.times[rows]
        return Network(
            self.labels[node_indices],
            endpoints.reshape(-1, 2),
            times,
            removed_row_count=self.removed_row_count,
        )


def _deduplicate_edges(endpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row of each unordered pair, and each row's index among those pairs.

    It sorts by one endpoint at a time, with the row index in the low 32 bits of the sort key,
    which is faster than one `argsort`.
    """
    low, high = np.minimum(*endpoints.T), np.maximum(*endpoints.T)
    indices = np.arange(len(endpoints), dtype="i4")

    def sort_with_indices(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        packed = np.stack([indices, nodes], 1, dtype="<i4")
        packed.view("<i8").sort(0)
        return packed[:, 0], packed[:, 1]

    rows, high = sort_with_indices(high)
    order, low = sort_with_indices(low[rows])
    rows, high = rows[order], high[order]
    repeats = np.flatnonzero((low[1:] == low[:-1]) & (high[1:] == high[:-1])) + 1
    # In sorted order, each run of repeats directly follows the first row of its pair.
    run_starts = np.maximum.accumulate(np.where(np.diff(repeats, prepend=-1) > 1, repeats - 1, 0))
    is_first = np.ones(len(endpoints), bool)
    is_first[rows[repeats]] = False
    contacts = np.cumsum(is_first, dtype="i4") - 1
    contacts[rows[repeats]] = contacts[rows[run_starts]]
    return endpoints.compress(is_first, 0), contacts
