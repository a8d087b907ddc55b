"""Recursive estimators of a time-varying target from the observations of a source."""

from jaxgraph.trackers.adaptive import AdaptiveEWMA
from jaxgraph.trackers.approximation import GradientDescent, StochasticApproximation
from jaxgraph.trackers.averaged import Averaged
from jaxgraph.trackers.ewma import EWMA
from jaxgraph.trackers.filters import LMS, NLMS, SignLMS
from jaxgraph.trackers.hmm import HMMFilter
from jaxgraph.trackers.optimizer import Optimizer
from jaxgraph.trackers.projections import Box, Simplex
from jaxgraph.trackers.rls import RLS
from jaxgraph.trackers.tracker import Tracker
from jaxgraph.trackers.window import SlidingWindow

__all__ = [
    "EWMA",
    "LMS",
    "NLMS",
    "RLS",
    "AdaptiveEWMA",
    "Averaged",
    "Box",
    "GradientDescent",
    "HMMFilter",
    "Optimizer",
    "SignLMS",
    "Simplex",
    "SlidingWindow",
    "StochasticApproximation",
    "Tracker",
]
