"""Models that generate observations, and define the target that a tracker estimates."""

from jaxgraph.sources.draws import SwitchingDraws
from jaxgraph.sources.kernel import SwitchingKernel
from jaxgraph.sources.pmf import SwitchingPmf
from jaxgraph.sources.regression import Regression
from jaxgraph.sources.source import Source
from jaxgraph.sources.zipf import SwitchingZipf

__all__ = [
    "Regression",
    "Source",
    "SwitchingDraws",
    "SwitchingKernel",
    "SwitchingPmf",
    "SwitchingZipf",
]
