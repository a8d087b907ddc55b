"""Rules that create, read and write Refs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from llvmlite import ir

from jaxgraph.compiler.emitter import Emitter
from jaxgraph.compiler.errors import UnsupportedError
from jaxgraph.compiler.program import Operation
from jaxgraph.compiler.tensors import Index, Tensor, clamp_index
from jaxgraph.compiler.values import INT32, Value, join_branches


def emit_new_ref(emitter: Emitter, operation: Operation, x: Tensor) -> Tensor:
    (ref,) = operation.outputs
    return emitter.make_writable(x, ref).as_tensor() if ref.is_written else emitter.materialize(x)


def emit_get(emitter: Emitter, operation: Operation, ref: Tensor, *leaves: Tensor) -> Tensor:
    locate = _build_ref_indexer(emitter, operation, leaves)
    return emitter.copy(emitter.derive(operation.outputs[0], lambda i: ref.read(locate(i)), []))


def emit_set(
    emitter: Emitter, operation: Operation, ref: Tensor, x: Tensor, *leaves: Tensor
) -> list[Tensor]:
    """Emit `swap`, which returns the old value, or `addupdate`."""
    is_swap, locate = operation.name == "swap", _build_ref_indexer(emitter, operation, leaves)
    results = [emit_get(emitter, operation, ref, *leaves)] if is_swap else []

    def write(index: Index) -> None:
        assert ref.buffer
        target, value = locate(index), x.read(index)
        ref.buffer.write(target, value if is_swap else ref.read(target) + value)

    emitter.for_each(x.shape, write)
    return results


def _build_ref_indexer(
    emitter: Emitter, operation: Operation, leaves: Sequence[Tensor]
) -> Callable[[Index], Index]:
    """Return a map from a slice's index to the Ref's. An invalid index maps to the last element."""
    indexers = jax.tree.unflatten(operation.params["tree"], leaves)
    if not indexers:
        return lambda index: index
    if len(indexers) > 1 or not hasattr(indexers[0], "indices") or any(x.shape for x in leaves):
        raise UnsupportedError("no rule for a Ref's views or arrays of indices")
    positions: list[Any] = []
    for item, size in zip(indexers[0].indices, operation.inputs[0].shape, strict=True):
        if isinstance(item, Tensor):
            item = _clamp_ref_index(emitter, item.read(()), size - 1)
        elif jax.tree.leaves(item) and hasattr(item, "stride"):
            raise UnsupportedError("no rule for a Ref's dynamic slices")
        positions.append(item)

    def locate(index: Index) -> Index:
        offsets = iter(index)
        return [
            x.start + x.stride * next(offsets) if hasattr(x, "stride") else x for x in positions
        ]

    return locate


def _clamp_ref_index(emitter: Emitter, index: Value, max_index: int) -> Value:
    """Clamp `index`. With branch prediction, a branch keeps the test off the access's latency."""
    if not emitter.limits.has_branch_prediction or index.is_vector or index.dtype.itemsize != 4:
        return clamp_index(index, max_index, is_exact=False)
    builder, start = emitter.builder, emitter.builder.block
    last = index.wrap(index.llvm.type(max_index))
    with builder.if_then(builder.icmp_unsigned(">", index.llvm, last.llvm), likely=False):
        # An opaque no-op, or LLVM would turn the branch back into a minimum.
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        unlikely_block = builder.block
    return join_branches((index, start), (last, unlikely_block)).view(INT32)
