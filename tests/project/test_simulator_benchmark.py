"""The launches that `benchmarks.simulator` captures. The simulator itself is not installed."""

import numpy as np

from benchmarks import simulator


def test_each_launch_has_its_ptx_and_its_arrays_before_and_after():
    launches = {x.label: x for x in simulator.capture_sweep("argmax", 3, 100)}
    assert all(f".entry {x.entry}" in x.ptx for x in launches.values())
    assert all(len(x.arguments) == len(x.expected) + 1 for x in launches.values())
    trackers = launches["track_block[16, 3]"]
    assert np.prod(trackers.dimensions) >= 16 * 3
    assert trackers.arguments[0].shape == trackers.expected[0].shape == (3 * 3 * 16,)
    assert (trackers.arguments[0] != trackers.expected[0]).all()
