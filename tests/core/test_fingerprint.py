"""Digests of users' code, which stay those of the stored format."""

import jax
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxgraph.core.fingerprint import compute_digest
from jaxgraph.core.user_code import UserCode
from jaxgraph.core.user_functions import call_user_function


def test_the_default_matmul_precision_is_not_part_of_a_digest():
    def multiply(x):
        return x @ x + lax.dot(x, x, precision="highest")

    def call_metric(function, x):
        return call_user_function("metric", function, x)

    matrix = np.eye(2, dtype="float32")
    code = UserCode.from_trace("metric", Partial(multiply), call_metric, matrix)
    assert code.identity.digest == compute_digest(jax.make_jaxpr(multiply)(matrix))


def test_a_high_product_has_the_digest_of_format_1():
    @jax.jit
    def multiply_in_halves(a, b):
        a1, a0, b1, b0 = a >> 16, a & 0xFFFF, b >> 16, b & 0xFFFF
        cross_term = a1 * b0 + (a0 * b0 >> 16)
        return a1 * b1 + (cross_term >> 16) + (a0 * b1 + (cross_term & 0xFFFF) >> 16)

    operands = np.uint32([1, 2])
    actual = jax.make_jaxpr(lambda a, b: lax.mulhi(a, b))(*operands)
    expected = jax.make_jaxpr(lambda a, b: multiply_in_halves(a, b))(*operands)
    assert compute_digest(actual) == compute_digest(expected)
