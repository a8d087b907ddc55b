"""Each error names the argument and its value, has a hint, and comes before any work."""

import re

import jax
import numpy as np
import pytest
import xarray as xr
from helpers import PMFS, THREE_STATE_GENERATOR, TWO_STATE_GENERATOR

import jaxgraph as jg
from jaxgraph import EWMA, DuplicationDeletion, MarkovChain
from jaxgraph.runtime.worker import BatchRunner

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

CHAIN = MarkovChain(TWO_STATE_GENERATOR, 0.01)
MODEL = DuplicationDeletion([0.1, 0.4], 0.1, nodes=50, chain=CHAIN)
GROWING = DuplicationDeletion(1, 0, 1, nodes=2)


def run_sweep(over=None, source=MODEL, **options):
    return jg.sweep(source, EWMA(0.1), over, **options)


CASES = {
    "p=1.2 is outside [0, 1]: pass": lambda: DuplicationDeletion(1.2, 0.1, nodes=5),
    "q=nan is not finite: pass": lambda: DuplicationDeletion(0.2, np.nan, nodes=5),
    "p='0.2' is not real-valued": lambda: DuplicationDeletion("0.2", 0.1, nodes=5),
    "has 3 entries: pass one for each of the 2": lambda: DuplicationDeletion(
        [0.1, 0.2, 0.3], 0.1, nodes=5, chain=CHAIN
    ),
    "has 2 entries: pass one, or add a `chain`": lambda: DuplicationDeletion([0, 1], 1, nodes=5),
    "nodes=1 is too small": lambda: DuplicationDeletion(0.2, 0.1, nodes=1),
    "nodes=None does not set the size": lambda: DuplicationDeletion(0.2, 0.1),
    "choose from 'allow', 'redraw'": lambda: DuplicationDeletion(0, 1, nodes=5, isolation="no"),
    "has a row that sums to 1, not 0": lambda: MarkovChain([[-1, 2], [1, -1]], 0.1),
    "rho=0.6 makes a self-transition probability negative: pass at most 0.5": lambda: MarkovChain(
        TWO_STATE_GENERATOR, 0.6
    ),
    "pass at most 0.1": lambda: MarkovChain(
        TWO_STATE_GENERATOR, 0.2, base=[[0.5, 0.5], [0.8, 0.2]]
    ),
    "reducible chain: pass the first regime": lambda: MarkovChain([[-1, 1], [0, 0]], 0.1),
    "initial=2.0 is not a regime": lambda: MarkovChain(TWO_STATE_GENERATOR, 0.1, initial=2),
    "jumps=(5, 5) is not strictly increasing": lambda: jg.Schedule([0, 1, 0], [5, 5]),
    "has a row that sums to 0.9, not 1": lambda: jg.SwitchingPmf([0.5, 0.4]),
    "has 3 entries: pass one for each": lambda: jg.SwitchingPmf(PMFS, CHAIN),
    "exponent=1.0 makes the distribution non-normalisable": lambda: jg.SwitchingZipf(1),
    "has more than one stationary distribution": lambda: jg.SwitchingKernel(np.eye(2)),
    "jump=0.0 confines the walk": lambda: jg.RandomWalk(0),
    "step_size=0.0 is outside (0, 1]": lambda: EWMA(0),
    "step_size=1.5 is outside (0, 1]": lambda: run_sweep({"step_size": [0.1, 1.5]}),
    "over='eps' is not a parameter of the source or tracker: choose from p, q, r, nodes": lambda: (
        run_sweep({"eps": [0.1]})
    ),
    "pass a row for each point, or vary one entry as 'p[0]'": lambda: run_sweep({"p": [0.1, 0.2]}),
    "varies a parameter twice": lambda: run_sweep({"p": [[0.1, 0.2]], "p[0]": [0.3]}),
    "does not assign each value to one name": lambda: run_sweep(
        {("rho", "step_size"): np.full((2, 2), 0.1)}
    ),
    "replicas=0 is not allowed": lambda: run_sweep(replicas=0),
    "every=20 leaves nothing to measure": lambda: run_sweep(steps=10, every=20),
    "metrics='mse' is a name in use": lambda: run_sweep(metrics={"mse": min}),
    "write it with jax.numpy": lambda: run_sweep(metrics={"a": lambda x, g: np.linalg.norm(x - g)}),
    "has no graph": lambda: jg.SwitchingPmf.from_graph(CHAIN),
    "steps=[] has shape (0,)": lambda: jg.expected_degrees(MODEL, []),
    "target='mean' is not known": lambda: run_sweep(target="mean"),
    "rtol=5.0 is outside (0, 1)": lambda: run_sweep(rtol=5),
    "max_replicas=9 has no effect without `rtol`": lambda: run_sweep(max_replicas=9),
    "checkpoint='.' is not a file's path": lambda: run_sweep(checkpoint="."),
    "steps=None is not allowed": lambda: run_sweep(source=GROWING),
    "burn_in=None would default to": lambda: run_sweep({"step_size": [1e-9]}),
    "The result needs about": lambda: run_sweep(steps=10**12, every=1, curve=True),
    "1,000,000 nodes and an expected 5e+11 edges needs": lambda: jg.evolve(GROWING, steps=999_998),
    "every=3 does not divide steps=10": lambda: jg.evolve(MODEL, steps=10, every=3),
    "metrics='replicas' is a name in use": lambda: run_sweep(metrics={"replicas": min}),
    "pass a function metrics['a'](estimate, target)": lambda: run_sweep(metrics={"a": lambda x: 0}),
    "it must return a scalar": lambda: run_sweep(metrics={"a": lambda x, g: (x[0], g[0])}),
    "over='step' is a name in use: write 'source.step'": lambda: run_sweep(
        {"step": [1]},
        jg.SwitchingDraws(lambda key, regime, step: 0, [0], parameters={"step": 1}),
        curve=True,
    ),
    "has keys that are equal as strings": lambda: jg.sweep(MODEL, {1: EWMA(0.1), "1": EWMA(0.2)}),
    "curve='yes' is not known: choose from False, True": lambda: run_sweep(curve="yes"),
    "hyperparameters=0.01 is not a dict": lambda: jg.Optimizer(min, min, 0.01),
    "parameters=[1] is not a dict": lambda: jg.SwitchingDraws(min, [0], parameters=[1]),
    "low={'a': 0} is not real-valued": lambda: jg.Box({"a": 0}, {"a": 1}),
    "study=3 has no variable `mse`": lambda: jg.save(3, "study.nc"),
    "use the suffix .csv or .nc": lambda: jg.save(xr.Dataset({"mse": 1.0}), "study.XLSX"),
    "study=MarkovChain(...) has": lambda: jg.save(
        MarkovChain(np.ones((4, 4)) / 7 - np.eye(4) * 4 / 7, 1), ""
    ),
    "or a dict of them by name": lambda: jg.sweep(MODEL, [EWMA(0.1), EWMA(0.2)]),
    "MarkovChain.from_transition": lambda: MarkovChain([[0.9, 0.1], [0.1, 0.9]], 1),
    "is not a tracker": lambda: jg.sweep(MODEL, EWMA),
    "is not a source": lambda: jg.sweep(MarkovChain(THREE_STATE_GENERATOR, 0), EWMA(0.1)),
    "key=0 is not a Threefry key": lambda: jg.simulate(0, MODEL, EWMA(0.1), steps=5),
    "is not one key": lambda: jg.simulate(
        jax.random.split(jax.random.key(0)), MODEL, EWMA(0.1), steps=5
    ),
}


@pytest.mark.parametrize("message", CASES)
def test_invalid_input_raises_before_any_work(message, monkeypatch):
    monkeypatch.setattr(BatchRunner, "run_batch", None)
    with pytest.raises(ValueError, match=re.escape(message)):
        CASES[message]()
