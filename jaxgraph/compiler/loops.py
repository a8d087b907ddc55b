"""Rules that emit loops and branches: control flow, reductions, contractions and sorting."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxgraph.compiler import arithmetic
from jaxgraph.compiler.emitter import Emitter, Rule
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.program import Operation, Program, Variable
from jaxgraph.compiler.tensors import Buffer, Index, Tensor, unravel_index
from jaxgraph.compiler.values import INT32, ComplexValue, Value, select

type Combine = Callable[[Value, Value], Value]

_PARTIAL_UPDATES = (
    "cond",
    "while",
    "scatter",
    "dynamic_update_slice",
    "freeze",
    "optimization_barrier",
)


def emit_while(emitter: Emitter, operation: Operation, *initial: Tensor) -> list[Tensor]:
    (condition, body), carry = operation.bodies, operation.outputs
    buffers = _bind_carry(emitter, carry, _gather_lanes(emitter, body, initial))
    with emitter.builder.loop_while(lambda: emitter.emit_program(condition)[0].read(())):
        return emitter.store_all(carry, buffers, emitter.emit_program(body, carry))


def emit_scan(emitter: Emitter, operation: Operation, *operands: Tensor) -> list[Tensor]:
    (body,), length = operation.bodies, operation.params["length"]
    carry = operation.outputs[: len(operands) - len(body.inputs)]
    # Bound like the carry, so that the carry reuses no buffer that they read.
    sequences = {Variable(x.shape, x.dtype): x for x in operands[len(carry) :]}
    emitter.live.update(sequences)
    buffers = _bind_carry(emitter, carry, _gather_lanes(emitter, body, operands[: len(carry)]))
    stacks = [emitter.allocate(output) for output in operation.outputs[len(carry) :]]

    with emitter.builder.loop_range(length) as step:
        step = length - 1 - step if operation.params["reverse"] else step

        def get_row(row: Variable, rows: Tensor) -> Tensor:
            return emitter.copy(emitter.derive(row, lambda index: rows.read((step, *index)), []))

        def write_row(stack: Buffer, row: Tensor) -> None:
            emitter.for_each(row.shape, lambda i: stack.write((step, *i), row.read(i)))

        for row, sequence in zip(body.inputs, sequences, strict=True):
            emitter.live[row] = get_row(row, emitter.live[sequence])
        results = emitter.emit_program(body, carry)
        for stack, result in zip(stacks, results[len(carry) :], strict=True):
            write_row(stack, result)
        final = emitter.store_all(carry, buffers, results[: len(carry)])
    for sequence in sequences:
        del emitter.live[sequence]
    return final + [stack.as_tensor() for stack in stacks]


def emit_cond(emitter: Emitter, operation: Operation, branch_index: Tensor) -> list[Tensor]:
    builder, buffers = emitter.builder, [*map(emitter.allocate, operation.outputs)]
    *blocks, end = (builder.append_basic_block() for _ in range(len(operation.bodies) + 1))
    switch = builder.switch(branch_index.read(()).llvm, blocks[-1])
    for index, block in enumerate(blocks[:-1]):
        switch.add_case(index, block)
    for block, branch in zip(blocks, operation.bodies, strict=True):
        builder.position_at_end(block)
        for buffer, result in zip(buffers, emitter.emit_program(branch), strict=True):
            emitter.store(buffer, result)
        builder.branch(end)
    builder.position_at_end(end)
    return [buffer.as_tensor() for buffer in buffers]


def add_in_any_order(x: Value, y: Value) -> Value:
    """Return x + y, and let LLVM reassociate it: XLA does not specify the order of a sum."""
    if isinstance(x, ComplexValue):
        return x.map_parts(add_in_any_order, y)
    if x.dtype.kind != "f":
        return arithmetic.add(x, y)
    return x.apply("fadd", y, flags=["contract", "reassoc", "nsz"])


def define_reduction(combine: Combine) -> Rule:
    """Return a rule that reduces the operand over the primitive's `axes` with `combine`."""

    def emit(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
        (output,), axes = operation.outputs, operation.params["axes"]
        order = np.argsort([*(axis for axis in range(len(x.shape)) if axis not in axes), *axes])

        def read_term(outer: Index, inner: Index) -> Value:
            return x.read([(*outer, *inner)[position] for position in order])

        return _reduce_terms(emitter, output, [x.shape[axis] for axis in axes], read_term, combine)

    return emit


def emit_dot(emitter: Emitter, operation: Operation, *operands: Tensor) -> Tensor:
    (output,), (contracted, batched) = operation.outputs, operation.params["dimension_numbers"]
    sides = [emitter.materialize(x) if output.shape else x for x in operands]

    def read_term(outer: Index, inner: Index) -> Value:
        free_positions, factors = iter(outer[len(batched[0]) :]), []
        for x, batch_axes, summed_axes in zip(sides, batched, contracted, strict=True):
            bound = dict(zip(batch_axes, outer, strict=False))
            bound.update(zip(summed_axes, inner, strict=True))
            index = [bound[a] if a in bound else next(free_positions) for a in range(len(x.shape))]
            factors.append(x.read(index).astype(output.dtype))
        return factors[0] * factors[1]

    shape = [sides[0].shape[axis] for axis in contracted[0]]
    return _reduce_terms(emitter, output, shape, read_term, add_in_any_order)


def define_cumulative(combine: Combine) -> Rule:
    """Return a rule that accumulates the operand along the primitive's `axis` with `combine`."""

    def emit(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
        buffer, axis = emitter.make_writable(x, operation.outputs[0]), operation.params["axis"]
        last = x.shape[axis] - 1

        def locate(i: Any) -> tuple[Any, Any]:
            return (last - i, last - i - 1) if operation.params["reverse"] else (i, i + 1)

        def accumulate(previous: Index, current: Index) -> None:
            buffer.write(current, combine(buffer.read(previous), buffer.read(current)))

        _for_each_pair(emitter, x.shape, axis, max(last, 0), locate, accumulate)
        return buffer.as_tensor()

    return emit


def emit_sort(emitter: Emitter, operation: Operation, *operands: Tensor) -> list[Tensor]:
    """A sorting network, which has no branch. The original index breaks ties, so it is stable."""
    axis, key_count = operation.params["dimension"], operation.params["num_keys"]
    shape, buffers = operands[0].shape, _bind_carry(emitter, operation.outputs, operands)
    ranks = emitter.allocate(replace(operation.outputs[0], dtype=INT32))
    zero = emitter.builder.make_constant(0, INT32)
    emitter.for_each(shape, lambda index: ranks.write(index, zero + index[axis]))

    def order_pair(first: Index, second: Index) -> None:
        pairs = [(x.read(first), x.read(second)) for x in (*buffers, ranks)]
        should_swap = _precedes(*pairs[-1][::-1])
        for x, y in reversed(pairs[:key_count]):
            should_swap = _precedes(y, x) | ~_precedes(x, y) & should_swap
        for buffer, (x, y) in zip((*buffers, ranks), pairs, strict=True):
            buffer.write(first, select(should_swap, y, x))
            buffer.write(second, select(should_swap, x, y))

    def run_pass(bit: int, offset: int, distance: int) -> None:
        def locate(i: Any) -> tuple[Any, Any]:
            first = i + i // bit * bit + offset
            return first, first + distance

        count = sum(i & bit == offset for i in range(shape[axis] - distance))
        _for_each_pair(emitter, shape, axis, count, locate, order_pair)

    for sorting_pass in _list_sorting_passes(shape[axis]):
        run_pass(*sorting_pass)
    return [buffer.as_tensor() for buffer in buffers]


def _precedes(x: Value, y: Value) -> Value:
    """Return x < y, where NaN is the largest value."""
    return (x < y) | (x == x) & (y != y) if x.dtype.kind == "f" else x < y


def _list_sorting_passes(size: int) -> Iterator[tuple[int, int, int]]:
    """Yield (bit, offset, distance) for each pass of the merge exchange sort (Batcher 1968).

    A pass orders the elements i and i + distance, for each i with i & bit == offset.
    """
    bits = [2**k for k in reversed(range((size - 1).bit_length()))]
    for index, bit in enumerate(bits):
        yield bit, 0, bit
        yield from ((bit, bit, higher_bit - bit) for higher_bit in bits[:index])


def _gather_lanes(emitter: Emitter, body: Program, initial: Sequence[Tensor]) -> list[Tensor]:
    """Copy each carry with strided lanes to contiguous ones, if `body` recomputes all of it."""
    recomputed = {
        x
        for operation in body.operations
        if not operation.name.startswith(_PARTIAL_UPDATES)
        for x in operation.outputs
    }

    def gather(tensor: Tensor, result: Variable) -> Tensor:
        is_strided = tensor.buffer and isinstance(tensor.buffer.lane_offsets, list)
        return emitter.copy(tensor) if is_strided and result in recomputed else tensor

    return [*map(gather, initial, body.results)]


def _bind_carry(
    emitter: Emitter, carry: Sequence[Variable], initial: Sequence[Tensor]
) -> list[Buffer]:
    """Return a writable buffer for each variable of `carry`, holding its `initial` value."""
    emitter.live.update(zip(carry, initial, strict=True))
    buffers = []
    for variable in carry:
        buffers.append(emitter.make_writable(emitter.live.pop(variable), variable))
        emitter.live[variable] = buffers[-1].as_tensor()
    return buffers


def _reduce_terms(
    emitter: Emitter,
    output: Variable,
    shape: Sequence[int],
    read_term: Callable[[Index, Index], Value],
    combine: Combine,
) -> Tensor:
    """Each element `outer` of `output` combines `read_term(outer, inner)` over `shape`."""
    count = math.prod(shape)
    if not count:
        raise UnsupportedError("no rule for an empty reduction")

    # LLVM vectorises a plain loop of scalars. Lanes need groups, for a short dependency chain.
    has_lanes = output.is_varying and emitter.builder.lane_count > 1
    group_size = emitter.limits.unrolled_size if has_lanes else 1
    head_size = count if count <= emitter.limits.unrolled_size else (count - 1) % group_size + 1

    def read(outer: Index) -> Value:
        def combine_group(first: Any, size: int) -> Value:
            terms = [read_term(outer, unravel_index(first + i, shape)) for i in range(size)]
            while len(terms) > 1:
                terms = [*terms[2:], combine(*terms[:2])]
            return terms[0]

        if head_size == count:
            return combine_group(0, count)
        total = emitter.allocate(replace(output, shape=()))
        total.write((), combine_group(0, head_size))
        with emitter.builder.loop_range((count - head_size) // group_size) as group:
            term = combine_group(group * group_size + head_size, group_size)
            total.write((), combine(total.read(()), term))
        return total.read(())

    return emitter.copy(emitter.derive(output, read, []))


def _for_each_pair(
    emitter: Emitter,
    shape: Sequence[int],
    axis: int,
    count: int,
    locate: Callable[[Any], tuple[Any, Any]],
    visit: Callable[[Index, Index], None],
) -> None:
    """Emit `visit` for the two positions `locate(i)` along `axis`, for each i below `count`."""

    def visit_pair(index: Index) -> None:
        visit(*([*index[:axis], position, *index[axis + 1 :]] for position in locate(index[axis])))

    emitter.for_each([*shape[:axis], count, *shape[axis + 1 :]], visit_pair)
