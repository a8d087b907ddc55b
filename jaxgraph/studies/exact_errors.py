"""The exact values that a sweep reports beside its estimates."""

import numpy as np

from jaxgraph.analytic.dependent import MAX_STATES
from jaxgraph.core.component import group_by_structure
from jaxgraph.core.validation import NoFormulaError
from jaxgraph.studies.plan import Plan
from jaxgraph.theory.finite_run import NOT_STATIONARY_MESSAGE, compute_run_errors
from jaxgraph.theory.registry import find_formula


def compute_exact_errors(plan: Plan, metric: str, replica_count: int) -> tuple[np.ndarray, str]:
    """Return the expected values of `metric`, and the reasons for any that are NaN.

    The axes are [point, tracker], and then step for a curve.
    """
    points, steps = plan.grid.points, plan.schedule.measurement_steps
    shape = len(points), max(len(x.trackers) for x in points), *[len(steps)] * plan.curve
    values, reasons = np.full(shape, np.nan), dict[str, None]()
    # The solves may take about 20 seconds in all, plus a quarter of the simulation's time.
    work_limit = 3e11 / len(points) + 100 * replica_count * plan.schedule.total_steps
    max_states = int(min(work_limit ** (1 / 3), MAX_STATES))
    for row, (source, trackers) in zip(values, points, strict=True):
        if metric not in ("mse", *source.metrics):
            reasons[f"{type(source).__name__} has no metric {metric}."] = None
            continue
        for indices in group_by_structure(trackers):
            group = [trackers[i] for i in indices]
            try:
                formula = find_formula(
                    source, group[0], plan.target, metric=metric, max_states=max_states
                )
                row[indices] = compute_run_errors(formula, group, steps, plan.curve)
            except NoFormulaError as error:
                reasons[str(error)] = None
            else:
                if np.isnan(row[indices]).any():
                    reasons[NOT_STATIONARY_MESSAGE] = None
    return values, " ".join(reasons)
