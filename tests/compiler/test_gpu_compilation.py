"""Programs compiled for a GPU by XLA's real CUDA compiler, which needs no device."""

import dataclasses
import os
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pytest
from jax import lax

import jaxgraph as jg
from jaxgraph.compiler import cuda, known_answers, rules
from jaxgraph.graphs.sampling import Sampler

# The benchmarks are not installed with the package.
sys.path += [str(Path(__file__).parents[2]), str(Path(__file__).parents[1] / "studies")]

from test_contract import SOURCES

from benchmarks import deviceless
from benchmarks.sweeps import SWEEPS
from benchmarks.timing import call_in_subprocess

pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(
        not (deviceless.has_plugin() or os.environ.get("REQUIRE_CUDA_PLUGIN")),
        reason="requires the `deviceless` extra",
    ),
]

GRAPH = jg.DuplicationDeletion(0.4, 0.1, nodes=64)


def follow_edge(graph, rng, node):
    return graph.sample_neighbor(rng, node)


SAMPLERS = [
    jg.MultipleNodes(3, jg.NoisyDegree(0.5, miss_probability=0.1)),
    jg.RandomNeighbor(),
    jg.RandomWalk(),
    jg.CustomSampler(follow_edge),
]


@pytest.fixture(autouse=True)
def load_plugin_without_libraries(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def find_faults(*arguments, **options):
    instructions = deviceless.compile_sweep(*arguments, **options)
    assert any(x.kernel_name and x.loop_depth for x in instructions)
    return deviceless.find_inner_loops(instructions) + deviceless.find_lost_states(instructions)


def compile_benchmark_sweeps():
    with deviceless.mock_gpu():
        return {name: find_faults(*x[:3], **x.options) for name, x in SWEEPS.items()}


def compile_components():
    cases = {name: (source, dict(enumerate(x))) for name, (source, x) in SOURCES.items()}
    for sampler in SAMPLERS:
        cases[repr(sampler)] = dataclasses.replace(GRAPH, sampler=sampler), jg.EWMA(0.1)
    with deviceless.mock_gpu():
        options = {"replicas": 256, "burn_in": 0, "steps": 12, "every": 4}
        return {name: find_faults(*case, **options) for name, case in cases.items()}


def compile_sliced_states():
    """Return the kernels that lose their state, in each program that slices or stacks one."""

    def compute_loss(step_size, keys):
        simulate = partial(jg.simulate, source=GRAPH, tracker=jg.EWMA(step_size))
        return jax.vmap(partial(simulate, steps=20_000, every=10))(keys).squared_error.mean()

    def record_neighbors(state, _):
        state = advance(state)[0]
        return state, state.graph.neighbors

    def advance_second_half(states):
        return jax.vmap(advance)(jax.tree.map(lambda x: x[64:], states))

    def stack_neighbors(key):
        return lax.scan(record_neighbors, GRAPH.init(key), length=10)[1]

    with deviceless.mock_gpu():
        keys, advance = jax.random.split(jax.random.key(0), 128), lambda x: GRAPH.advance(x, 20)
        states = jax.eval_shape(jax.vmap(GRAPH.init), keys)
        track = partial(jg.track, jg.EWMA(0.1), like=np.zeros(64))
        programs = {
            "grad of vmap(simulate)": (partial(jax.grad(compute_loss), 0.1), keys),
            "lax.map of advance": (partial(lax.map, advance), states),
            "lax.map of track": (partial(lax.map, track), np.zeros((4, 64), "int32")),
            "advance of sliced states": (advance_second_half, states),
            "scan that stacks neighbors": (stack_neighbors, keys[0]),
        }
        return {
            name: deviceless.find_lost_states(deviceless.compile_function(*program))
            for name, program in programs.items()
        }


def compile_with_faults():
    """Return a sweep's loops with no rules, and the test kernel's lost states with no barriers."""
    with deviceless.mock_gpu():
        with patch.dict(rules.RULES, clear=True):
            instructions = deviceless.compile_sweep(*SWEEPS["linear move"][:3], replicas=8)
        with patch.object(cuda, "_NEEDS_BARRIERS", False):
            run, inputs = known_answers.build_test_program(cuda.compile_kernel)
            lost_states = deviceless.find_lost_states(deviceless.compile_function(run, *inputs))
    return deviceless.find_inner_loops(instructions), lost_states


@pytest.mark.parametrize(
    "compile_programs", [compile_benchmark_sweeps, compile_components, compile_sliced_states]
)
def test_programs_keep_their_states_and_have_no_loop_inside_a_block(compile_programs):
    faults = call_in_subprocess(compile_programs)  # the mock driver's handlers cannot be removed
    assert faults == {name: [] for name in faults}


def test_both_checks_detect_injected_faults():
    loops, lost_states = call_in_subprocess(compile_with_faults)
    assert loops
    assert bool(lost_states) == deviceless.CAN_LOSE_STATES


def test_every_public_sampler_is_compiled():
    classes = {x for x in vars(jg).values() if isinstance(x, type) and issubclass(x, Sampler)}
    assert all(f"{x.__name__}(" in repr([*SAMPLERS, jg.UniformNode()]) for x in classes)
