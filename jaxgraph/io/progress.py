"""The state of a running sweep, and its serialised form."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxgraph.runtime.snapshot import Snapshot

if TYPE_CHECKING:
    import xarray as xr


@dataclass
class Progress:
    """The finished replicas' sums and the unfinished batches' states.

    Attributes:
        initial_replica_count: The replica count from which the default lengths were computed.
        replicas: For each grid point, the replica indices of the current or most recent round.
        sums: The accumulator's arrays for each grid point.
        snapshots: The state of each unfinished batch, by `Batch.name`.
        graph_bins: The minimum length of the graphs' targets, on which `sums` can depend.
    """

    initial_replica_count: int
    replicas: list[range] = field(default_factory=list)
    sums: dict[int, dict[str, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))
    snapshots: dict[str, Snapshot] = field(default_factory=dict)
    graph_bins: int = 0

    def restart(self, graph_bins: int) -> None:
        """Discard all results, so that the round starts from replica 0 with `graph_bins`."""
        self.replicas, self.graph_bins = [range(x.stop) for x in self.replicas], graph_bins
        self.sums.clear()
        self.snapshots = {}  # a new dict, because cancelled workers can still write to the old one

    def to_dataset(self, attrs: dict[str, Any]) -> xr.Dataset:
        """Return the arrays as one `.npz` archive, with the versions and device of `attrs`."""
        import xarray as xr

        bounds = np.array([(x.start, x.stop) for x in self.replicas])
        arrays: dict[str, Any] = {"replicas": bounds}
        index, archive = [], BytesIO()
        for point, sums in self.sums.items():
            arrays |= {f"tally {point} {name}": array for name, array in sums.items()}
        for name, (steps, overflows, leaves) in dict(self.snapshots).items():
            index.append((name, steps, overflows, len(leaves)))
            arrays |= {f"{name} {i}": leaf for i, leaf in enumerate(leaves)}
        np.savez(archive, **arrays)
        attrs = {key: attrs[key] for key in ("format", "versions", "device")}
        attrs["replicas"] = [self.initial_replica_count, bounds.min(), bounds.max()]
        attrs |= {"snapshots": json.dumps(index), "graph_bins": self.graph_bins}
        archive_bytes = np.frombuffer(archive.getbuffer(), np.uint8)
        return xr.Dataset({"arrays": ("byte", archive_bytes)}, attrs=attrs)

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, attrs: dict[str, Any]) -> Progress:
        """Invert `to_dataset`. Snapshots are dropped if `attrs` has another version or device."""
        initial_replica_count, *bounds = map(int, dataset.attrs["replicas"])
        progress = cls(initial_replica_count, graph_bins=int(dataset.attrs.get("graph_bins", 0)))
        with np.load(BytesIO(dataset["arrays"].values)) as arrays:
            for key in (key for key in arrays if key.startswith("tally ")):
                _, point, name = key.split()
                progress.sums[int(point)][name] = arrays[key]
            # In a file from version 0.2.0, all points have the same range.
            point_bounds = arrays.get("replicas", [bounds] * len(progress.sums))
            progress.replicas = [range(*x) for x in point_bounds]
            if all(dataset.attrs[key] == attrs[key] for key in ("versions", "device")):
                for name, steps, overflows, leaf_count in json.loads(dataset.attrs["snapshots"]):
                    leaves = [arrays[f"{name} {i}"] for i in range(leaf_count)]
                    progress.snapshots[name] = Snapshot(steps, tuple(overflows), leaves)
        return progress
