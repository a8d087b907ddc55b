"""Run the benchmark of users' algorithms at a small size. Times are not asserted."""

import re

import numba
import pytest

from benchmarks import algorithms

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")


@pytest.mark.parametrize("name", algorithms.BASELINES)
def test_the_baseline_agrees_with_jaxgraph(name, capsys, monkeypatch):
    serial_baseline = numba.njit(algorithms.BASELINES[name].py_func)  # it compiles far faster
    monkeypatch.setitem(algorithms.BASELINES, name, serial_baseline)
    with pytest.raises(SystemExit) as exit_info:
        algorithms.main([name], replicas=64, steps=1000)
    assert exit_info.value.code == 0
    assert re.search(rf"{name} .* steps/s .* x Numba", capsys.readouterr().out)
