"""The lookup of a formula by the types of the source and the tracker."""

import pytest
from helpers import PMFS, TWO_STATE_GENERATOR

import jaxgraph as jg
from jaxgraph.theory import formulas
from jaxgraph.theory.registry import find_formula

pytestmark = pytest.mark.usefixtures("disable_xla_optimizations")

PMF_SOURCE, KERNEL_SOURCE = jg.SwitchingPmf(PMFS[0]), jg.SwitchingKernel([[0.9, 0.1], [0.5, 0.5]])
GRAPH, REGRESSION = jg.DuplicationDeletion(0.3, 0.5, nodes=6), jg.Regression([1, 2])
EWMA, WINDOW, LMS = jg.EWMA(0.1), jg.SlidingWindow(5), jg.LMS(0.1)


@pytest.mark.parametrize(
    ("source", "tracker", "formula_type"),
    [
        (PMF_SOURCE, EWMA, formulas.EwmaOnIndependentSamples),
        (jg.SwitchingZipf(2), EWMA, formulas.EwmaOnIndependentSamples),
        (PMF_SOURCE, WINDOW, formulas.WindowOnIndependentSamples),
        (KERNEL_SOURCE, EWMA, formulas.EwmaOnMarkovSamples),
        (GRAPH, EWMA, formulas.EwmaOnGraph),
        (REGRESSION, LMS, formulas.LmsOnRegression),
    ],
)
def test_find_formula_selects_by_source_and_tracker_type(source, tracker, formula_type):
    formula = find_formula(source, tracker, "regime", max_states=7)
    assert type(formula) is formula_type
    assert (formula.source, formula.target, formula.max_states) == (source, "regime", 7)


@pytest.mark.parametrize(
    ("source", "tracker", "message"),
    [
        (REGRESSION, jg.RLS(0.9), r"^There is no formula for the tracker RLS\.$"),
        (PMF_SOURCE, jg.Averaged(EWMA, 5), r"^There is no formula for the tracker Averaged\.$"),
        (
            KERNEL_SOURCE,
            WINDOW,
            r"^There is no formula for SlidingWindow on the source SwitchingKernel; "
            r"its formulas are for SwitchingPmf, SwitchingZipf\.$",
        ),
        (PMF_SOURCE, LMS, "LMS on the source SwitchingPmf; its formulas are for Regression"),
        (REGRESSION, jg.LMS(0.1, decay=0.5), "LMS with `decay` or `project`"),
        (jg.SwitchingPmf(PMFS, jg.Schedule([0, 1], [5])), EWMA, "Schedule has no steady state"),
    ],
)
def test_no_formula_error_states_the_reason(source, tracker, message):
    with pytest.raises(jg.NoFormulaError, match=message):
        jg.exact_mse(source, tracker)


def test_ewma_subclass_has_no_formula():
    @jg.component
    class CustomEWMA(jg.EWMA):
        pass

    tracker = CustomEWMA(0.1)
    with pytest.raises(jg.NoFormulaError, match="no formula for the tracker CustomEWMA"):
        jg.exact_mse(PMF_SOURCE, tracker)
    with pytest.raises(ValueError, match=r"tracker=.* has no formula in a step size"):
        jg.best_step_size(PMF_SOURCE, tracker)


@pytest.mark.parametrize("nodes", [6, 40])
def test_best_step_size_is_zero_on_a_fixed_size_graph_without_switching(nodes):
    chain = jg.MarkovChain(TWO_STATE_GENERATOR, rho=0)
    model = jg.DuplicationDeletion([0.1, 0.5], [0.5, 0.8], nodes=nodes, chain=chain)
    assert jg.best_step_size(model, EWMA) == 0.0


def test_best_step_size_raises_on_an_unsupported_graph_without_switching():
    with pytest.raises(jg.NoFormulaError, match=r"only for r = 0.*got r=0\.1"):
        jg.best_step_size(jg.DuplicationDeletion(0.3, 0.5, 0.1, nodes=6), EWMA)
