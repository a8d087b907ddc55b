"""The compiled program that advances all the replicas of a batch at once."""

import gc

import jax
import pytest
from hlo_text import find_copy_depths, find_kernel_depths

import jaxgraph as jg
from jaxgraph.compiler import is_cpu
from jaxgraph.runtime import batches, stacking, worker


@pytest.mark.core
@pytest.mark.skipif(not is_cpu(), reason="inspects XLA's CPU output")
@pytest.mark.parametrize("r", [0, 0.5])
def test_advance_batch_never_copies_the_tables(r, monkeypatch):
    def compile_and_stop(experiments, state, chunk, layout):
        table_shapes.append(state.source.tables[0].shape)
        lowered = stacking.advance_batch.lower(experiments, state, chunk, layout)
        hlo_texts.append(lowered.compile().as_text())
        raise InterruptedError

    hlo_texts, table_shapes = [], []
    monkeypatch.setattr(batches.CompilationGroup, "choose_batch_size", lambda *_: 3)
    monkeypatch.setattr(worker, "advance_batch", compile_and_stop)
    model = jg.DuplicationDeletion(0.4, 0.1, r, nodes=100_000)
    options = {"replicas": 3, "burn_in": 0, "steps": 400, "every": 100, "exact": False}
    with pytest.raises(InterruptedError):
        jg.sweep(model, jg.EWMA(0.05), target="graph", **options)

    (hlo_text,), ((batch_size, table_size),) = hlo_texts, table_shapes
    assert batch_size == 3 and table_size >= 10**6
    assert min(find_kernel_depths(hlo_text, "jaxgraph_advance_graph")) >= 1
    assert find_copy_depths(hlo_text, min_size=1), "the pattern must match the small copies"
    assert not find_copy_depths(hlo_text, min_size=10**6)


@pytest.mark.core
def test_programs_are_reused_up_to_a_limit_and_then_freed(monkeypatch):
    def count_programs_after_sweep(bin_count):
        source = jg.SwitchingPmf([1 / bin_count] * bin_count)
        jg.sweep(source, jg.EWMA(0.1), replicas=1, burn_in=0, steps=10, exact=False)
        gc.collect()
        names = [x.hlo_modules()[0].name for x in jax.devices()[0].client.live_executables()]
        return names.count("jit_advance_batch")

    monkeypatch.setattr(stacking, "_traced_layouts", [])
    monkeypatch.setattr(stacking, "_MAX_PROGRAM_COUNT", 1)
    stacking.advance_batch.clear_cache()
    assert [*map(count_programs_after_sweep, [2, 2, 3, 2])] == [1, 1, 2, 1]
