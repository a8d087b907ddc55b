"""Adaptive filters. Each observation is a pair: a vector of inputs, and a scalar output."""

from abc import abstractmethod
from typing import Any, Literal, get_args, override

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgraph.analytic import lms
from jaxgraph.core.complex_numbers import compute_squared_magnitude, count_parts, map_parts
from jaxgraph.core.component import component, set_frozen_fields
from jaxgraph.core.types import ArrayField, ResultArray, as_field_default
from jaxgraph.core.validation import validate_choice, validate_positive
from jaxgraph.trackers.approximation import Recursion
from jaxgraph.trackers.initial_estimates import validate_real_or_complex
from jaxgraph.trackers.tracker import RelaxationContext

Signs = Literal["error", "input", "both"]


@component
class Filter(Recursion):
    """A recursion whose mean direction has a closed form for Gaussian inputs and noise."""

    step_size: ArrayField

    @abstractmethod
    def compute_mean_direction(
        self, deviation: np.ndarray, covariance: np.ndarray, noise_variance: ResultArray
    ) -> np.ndarray:
        """Return the expected direction for each row of `deviation`, the true weights minus x.

        `covariance` is that of the inputs, and `noise_variance` is that of the output's noise.
        If `covariance` has a complex dtype, both are circular complex Gaussians.
        """

    def compute_loop_gain(self, covariance: np.ndarray) -> float:
        """Return the fraction of the excess error that is fed back. Stability requires below 1."""
        return 0

    @override
    def _get_effective_step_size(self, context: RelaxationContext) -> float:
        """Return `step_size * (1 - loop gain)`, or `step_size` if the filter is unstable."""
        covariance = context.input_covariance
        gain = 0 if covariance is None else self.compute_loop_gain(covariance)
        return float(self.step_size) * (1 - gain if gain < 1 else 1)


@component
class LMS(Filter):
    """Least mean squares: `x += step_size * error * conj(inputs)`.

    The error is `output - inputs @ x`, for real and complex signals alike.

    Args:
        step_size: A positive scalar. `analytic.lms_step_bound` returns the stability bound.
        start, decay, project: As in `StochasticApproximation`.

    >>> from jaxgraph import track
    >>> inputs, outputs = np.eye(2), np.array([2.0, 4.0])
    >>> track(LMS(0.5), (inputs, outputs)).estimate.tolist()
    [[1.0, 0.0], [1.0, 2.0]]
    """

    step_size: ArrayField

    has_linear_drift = True

    @override
    def compute_direction(self, x: Array, observation: Any) -> Array:
        inputs, error = compute_output_error(self, x, observation)
        return error * inputs.conj()

    @override
    def compute_mean_direction(
        self, deviation: np.ndarray, covariance: np.ndarray, noise_variance: ResultArray
    ) -> np.ndarray:
        return deviation @ covariance

    @override
    def compute_loop_gain(self, covariance: np.ndarray) -> float:
        eigenvalues, part_count = np.linalg.eigvalsh(covariance), count_parts(covariance)
        if self.step_size * eigenvalues[-1] < part_count:
            return float(lms.compute_loop_gain(eigenvalues, self.step_size, part_count))
        return np.inf


@component
class NLMS(Filter):
    """Normalised LMS: `x += step_size * error * conj(inputs) / (regularization + |inputs|^2)`.

    Args:
        step_size: A positive scalar. The filter is stable below 2.
        regularization: A positive scalar that bounds the update when the inputs are near 0.
        start, decay, project: As in `StochasticApproximation`.
    """

    step_size: ArrayField
    regularization: ArrayField = as_field_default(0.001)

    has_linear_drift = True

    def __post_init__(self) -> None:
        regularization = validate_positive("regularization", self.regularization, [0])
        set_frozen_fields(self, regularization=regularization)
        super().__post_init__()

    @override
    def compute_direction(self, x: Array, observation: Any) -> Array:
        inputs, error = compute_output_error(self, x, observation)
        power = compute_squared_magnitude(inputs).sum()
        return error * (inputs.conj() / (self.regularization + power))

    @override
    def compute_mean_direction(
        self, deviation: np.ndarray, covariance: np.ndarray, noise_variance: ResultArray
    ) -> np.ndarray:
        """Use 1 / c = the integral of exp(-s c) over s > 0, by the trapezoidal rule in log s."""
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        s = np.exp(np.arange(-40, 60, 0.25))[:, None] / eigenvalues.sum()
        shape = count_parts(covariance) / 2  # of the gamma distribution of each mode's power
        shrinkage = 1 / (1 + s * eigenvalues / shape)
        weight = s * np.exp(-s * self.regularization) * (shrinkage**shape).prod(1, keepdims=True)
        gains = 0.25 * (weight * shrinkage).sum(0) * eigenvalues
        return gains * (deviation @ eigenvectors) @ eigenvectors.conj().T

    @override
    def compute_loop_gain(self, covariance: np.ndarray) -> float:
        return float(self.step_size) / 2


@component
class SignLMS(Filter):
    """LMS with a factor replaced by its sign. By default, `x += step_size * sign(error) * inputs`.

    Complex inputs are conjugated, as in `LMS`, and `sign(z)` is `sign(z.real) + 1j * sign(z.imag)`.

    Args:
        step_size: A positive scalar.
        signs: "error" for `sign(error) * inputs`, "input" for `error * sign(inputs)`, or "both" for
            `sign(error) * sign(inputs)`.
        start, decay, project: As in `StochasticApproximation`.
    """

    signs: Signs = "error"

    def __post_init__(self) -> None:
        validate_choice("signs", self.signs, get_args(Signs))
        super().__post_init__()

    @override
    def compute_direction(self, x: Array, observation: Any) -> Array:
        inputs, error = compute_output_error(self, x, observation)
        error = error if self.signs == "input" else map_parts(jnp.sign, error)
        return error * (inputs if self.signs == "error" else map_parts(jnp.sign, inputs)).conj()

    @override
    def compute_mean_direction(
        self, deviation: np.ndarray, covariance: np.ndarray, noise_variance: ResultArray
    ) -> np.ndarray:
        cross_covariance = deviation @ covariance  # of the inputs and the error
        excess_error = (deviation.conj() * cross_covariance).sum(-1, keepdims=True).real
        input_std = np.sqrt(covariance.diagonal().real)
        error_std = np.sqrt(noise_variance + excess_error)
        error_std[error_std == 0] = 1
        gain = 2 * count_parts(covariance) / np.pi
        if self.signs == "both":
            correlation = cross_covariance / input_std / error_std
            return gain * map_parts(lambda part: np.arcsin(part.clip(-1, 1)), correlation)
        scale = error_std if self.signs == "error" else input_std
        return np.sqrt(gain) * cross_covariance / scale


def compute_output_error(tracker: Any, x: Array, observation: Any) -> tuple[Array, Array]:
    """Return the `inputs` of an `observation`, and `output - inputs @ x`."""
    is_pair = isinstance(observation, tuple | list) and len(observation) == 2
    if not is_pair or [*map(jnp.shape, observation)] != [jnp.shape(x), ()]:
        raise ValueError(
            f"{type(tracker).__name__} needs observations that are pairs (inputs, output) of "
            f"shapes {jnp.shape(x)} and (): use a source such as Regression."
        )
    validate_real_or_complex("The observation", observation, x)
    inputs, output = observation
    inputs = jnp.asarray(inputs, jnp.result_type(inputs, x))  # the squares of int16 would overflow
    return inputs, output - (inputs * x).sum()
