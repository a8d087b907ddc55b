"""The experiments of `jaxgraph reproduce`. They use only the public API.

Each module's `run_experiment(left_ax, right_ax, replicas)` plots on the two axes and yields its
`Claim`s. `replicas` is the Monte Carlo sample size. Theorem, equation and figure numbers refer to
Hamdi et al. (2014), unless they name Yin et al. (2009).
"""

from jaxgraph.papers import (
    applications,
    averaging,
    chain_speeds,
    diffusion,
    error_bound,
    example_1,
    example_2,
    example_3,
    giant_component,
    infinite_support,
    recursions,
    sample_noise,
    sign_algorithm,
)

EXPERIMENTS = {
    module.__name__.rpartition(".")[2]: module.run_experiment
    for module in (
        example_1,
        example_2,
        example_3,
        recursions,
        error_bound,
        diffusion,
        sample_noise,
        infinite_support,
        giant_component,
        chain_speeds,
        averaging,
        sign_algorithm,
        applications,
    )
}
