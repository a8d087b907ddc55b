"""The grid of a sweep: from the argument `over` to the source and tracker of each cell."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxgraph.core.memory import validate_memory
from jaxgraph.sources import Source
from jaxgraph.studies.axes import parse_axes
from jaxgraph.studies.parameters import Overrides, Owner, add_override, apply_overrides
from jaxgraph.trackers.adapter import adapt_tracker
from jaxgraph.trackers.tracker import Tracker

type _VariantKey = tuple[Owner, tuple[tuple[int, int], ...]]
"""A component's owner, and the (axis index, value index) of each axis that varies it."""


class GridPoint(NamedTuple):
    """A source, and all the distinct trackers that observe it."""

    source: Source
    trackers: list[Tracker]


class Grid:
    """The Cartesian product of the sources, the axes of `over` and the trackers.

    `source` and `tracker` each give a dimension if they are dicts. Cells with the same source share
    a point, so their observations are simulated once.

    Attributes:
        axes: One for each key of `over`.
        dims: The names of the cells' dimensions.
        component_names: The keys of `source` and of `tracker`, by dimension.
        points: The distinct sources, each with its trackers.
        point_indices: For each cell, its index in `points`.
        tracker_indices: For each cell, its index in that point's `trackers`.
    """

    def __init__(self, source: Any, tracker: Any, over: Any) -> None:
        sources, trackers = _key_by_owner("source", source), _key_by_owner("tracker", tracker)
        self._components = sources | trackers
        self._variants: dict[_VariantKey, Any] = {}
        self.axes = parse_axes(over, self._components)
        self.points: list[GridPoint] = []
        indices = self._build_points(list(sources), list(trackers))

        self.dims = [axis.name for axis in self.axes]
        self.component_names: dict[str, list[str]] = {}
        if isinstance(source, Mapping):
            self.dims, self.component_names["source"] = ["source", *self.dims], list(source)
        if isinstance(tracker, Mapping):
            self.dims, self.component_names["tracker"] = [*self.dims, "tracker"], list(tracker)
        indices = indices if "source" in self.component_names else indices[:, 0]
        indices = indices if "tracker" in self.component_names else indices[..., 0]
        self.point_indices, self.tracker_indices = indices

    def get_point_table(self) -> tuple[list[str], np.ndarray]:
        """Return the dimensions along which the source varies, and `point_indices` over those."""
        axes = [x for x in self.axes if any(owner.kind == "source" for owner in x.owners)]
        dims = [*["source"] * ("source" in self.component_names), *(axis.name for axis in axes)]
        index = tuple(slice(None) if dim in dims else 0 for dim in self.dims)
        return dims, np.asarray(self.point_indices[index])

    def _build_points(self, sources: list[Owner], trackers: list[Owner]) -> np.ndarray:
        """Fill `points`. Return the point and tracker indices, as [2, source, *axes, tracker]."""
        shape = len(sources), *map(len, self.axes), len(trackers)
        cell_count = np.prod(shape, dtype=float)
        description = f"A grid of {cell_count:,.0f} cells"
        validate_memory(2048 * cell_count, description, "pass fewer values in `over`")
        indices = np.zeros((2, *shape), int)
        point_lookup: dict[_VariantKey, int] = {}
        tracker_lookup: dict[tuple[_VariantKey, _VariantKey], int] = {}
        for cell in np.ndindex(shape):
            source_key = self._get_variant_key(sources[cell[0]], cell[1:-1])
            if source_key not in point_lookup:
                point_lookup[source_key] = len(self.points)
                self.points.append(GridPoint(self._get_variant(source_key), []))
            point = self.points[point_lookup[source_key]]
            tracker_key = self._get_variant_key(trackers[cell[-1]], cell[1:-1])
            if (source_key, tracker_key) not in tracker_lookup:
                tracker_lookup[source_key, tracker_key] = len(point.trackers)
                tracker = adapt_tracker(self._get_variant(tracker_key))
                point.trackers.append(tracker.watching(point.source))
            indices[:, *cell] = point_lookup[source_key], tracker_lookup[source_key, tracker_key]
        return indices

    def _get_variant_key(self, owner: Owner, value_indices: tuple[int, ...]) -> _VariantKey:
        """Return a key that is equal for all cells in which `owner` has the same parameters."""
        pairs = enumerate(zip(self.axes, value_indices, strict=True))
        indices = [(i, index) for i, (axis, index) in pairs if owner in axis.owners]
        return owner, tuple(indices)

    def _get_variant(self, key: _VariantKey) -> Any:
        """Return the source or tracker with the parameter values of `key`, building it once."""
        if key not in self._variants:
            owner, indices = key
            overrides: Overrides = {}
            for axis_index, value_index in indices:
                axis = self.axes[axis_index]
                for name, matches in axis.parameters.items():
                    for parameter in (x for x in matches if x.owner == owner):
                        add_override(overrides, parameter, axis.values[name][value_index])
            self._variants[key] = apply_overrides(self._components[owner], overrides)
        return self._variants[key]


def _key_by_owner(kind: Any, argument: Any) -> dict[Owner, Any]:
    """Return the components in `argument`, which is one component or a dict of them."""
    components = argument if isinstance(argument, Mapping) else {kind: argument}
    return {Owner(kind, name): component for name, component in components.items()}
