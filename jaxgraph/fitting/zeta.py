"""The Hurwitz zeta function, scaled so that it cannot underflow."""

from math import factorial

import jax.numpy as jnp
from jax import Array

_TERM_COUNT = 8
_BERNOULLI_NUMBERS = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66


def compute_scaled_zeta(a: Array, x: Array) -> Array:
    """Return x^a zeta(a, x), the sum of (1 + k / x)^-a from k = 0, to about 1e-11.

    It unrolls the Euler-Maclaurin formula. Unlike `jax.scipy.special.zeta`, the result is fused by
    XLA and has derivatives of every order.
    """
    *terms, last_term = (jnp.exp(-a * jnp.log((x + k) / x)) for k in range(1, _TERM_COUNT + 1))
    end = x + _TERM_COUNT
    remainder, rising_factorial = end / (a - 1) + 0.5, a / end
    for i, bernoulli_number in enumerate(_BERNOULLI_NUMBERS, 1):
        remainder += bernoulli_number / factorial(2 * i) * rising_factorial
        rising_factorial *= (a + 2 * i - 1) * (a + 2 * i) / end**2
    return 1 + sum(terms) + last_term * remainder
