"""Labels are valid mathtext, and denote the values that they were made from."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser

from jaxgraph.plot.labels import format_axis_label, format_number, format_numbers

NUMBERS = st.floats(-1e30, 1e30, allow_subnormal=False) | st.integers(-(10**9), 10**9)


def parse_number(label):
    text = label.replace("{,}", "").replace(r"{\times}10^{", "e").replace("10^{", "1e")
    return float(text.removesuffix("}"))


@given(NUMBERS)
@example(9.97e-4)
@example(-1e-3)
def test_a_number_is_valid_mathtext_with_two_correct_digits(value):
    label = format_number(value)
    MathTextParser("path").parse(f"${label}$")
    assert parse_number(label) == pytest.approx(value, rel=0.05, abs=0)


@given(st.lists(NUMBERS, max_size=6, unique=True))
@example((1 - np.logspace(-4, -2, 5)).tolist())
def test_distinct_numbers_have_distinct_labels(values):
    assert len(set(format_numbers(values))) == len(values)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("step_size", r"step size $\varepsilon$"),
        ("p[2]", "edge-copy probability $p_{2}$"),
        ("my_gain[0]", "my_gain[0]"),
        ("cost in $", r"cost in \$"),
    ],
)
def test_only_known_parameters_become_symbols(name, expected):
    assert format_axis_label(name) == expected
