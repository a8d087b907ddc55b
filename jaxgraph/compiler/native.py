"""LLVM's optimiser and JIT, and the handlers through which XLA calls native code.

A handler follows XLA's stable C interface, `xla/ffi/api/c_api.h`, at API version 0.1. The constants
below index its structs as arrays of 64-bit words.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import jax
import llvmlite.binding as llvm
from llvmlite import ir

from jaxgraph.compiler.signature import Signature
from jaxgraph.compiler.values import Builder

type Launcher = Callable[..., Any]
"""A JAX function from a kernel's inputs to its outputs."""

WORD, INT = ir.IntType(64), ir.IntType(32)

_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT, _FRAME_INPUTS, _FRAME_OUTPUTS = 1, 2, 3, 9, 14
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_TYPE_ID = 1, 3, 1
_METADATA_VERSION, _METADATA_TRAITS, _BUFFER_DATA = 3, 4, 3
_API_CREATE_ERROR, _API_GET_STREAM, _INTERNAL_ERROR = 6, 10, 13


class Handler:
    """Emits the function `handler(call_frame)`, which returns an error or null.

    `addresses` are the kernel's arguments. The last is null unless there are `scratch_bytes`.
    """

    def __init__(self, module: ir.Module, signature: Signature, scratch_bytes: int) -> None:
        function = ir.Function(module, ir.FunctionType(WORD, [WORD]), "handler")
        self.builder, self._frame = Builder(function), function.args[0]
        self._answer_metadata_query()
        inputs, outputs = (self._load(self._frame, x) for x in (_FRAME_INPUTS, _FRAME_OUTPUTS))
        buffers = [self._load(outputs, index) for index in range(len(signature.jaxpr.outvars))]
        read_only_indices = range(signature.state_count, len(signature.jaxpr.invars))
        buffers += [self._load(inputs, index) for index in read_only_indices]
        buffers += [self._load(outputs, len(signature.jaxpr.outvars))] if scratch_bytes else []
        self.addresses = [self._load(buffer, _BUFFER_DATA) for buffer in buffers]
        self.addresses += [] if scratch_bytes else [WORD(0)]

    def call_address(self, address: Any, result_type: ir.Type, *arguments: Any) -> Any:
        """Emit a call of the C function at `address`."""
        pointer_type = ir.FunctionType(result_type, [x.type for x in arguments]).as_pointer()
        return self.builder.call(self.builder.inttoptr(address, pointer_type), arguments)

    def build_array(self, *words: Any) -> Any:
        """Return the address of a stack array that holds `words`."""
        address = self.builder.ptrtoint(self.builder.allocate(WORD, len(words)), WORD)
        for index, word in enumerate(words):
            self.builder.store(word, self._get_field(address, index))
        return address

    def get_stream(self) -> Any:
        """Emit a query for XLA's CUDA stream, and return the stream."""
        context = self._load(self._frame, _FRAME_CONTEXT)
        error, arguments = self._call_api(_API_GET_STREAM, context, WORD(0))
        with self.builder.if_then(self.builder.icmp_unsigned("!=", error, WORD(0))):
            self.builder.ret(error)
        return self._load(arguments, 3)

    def return_error(self, message_address: Any) -> None:
        """Emit the return of an XLA error whose message is the C string at `message_address`."""
        error, _ = self._call_api(_API_CREATE_ERROR, message_address, WORD(_INTERNAL_ERROR))
        self.builder.ret(error)

    def _answer_metadata_query(self) -> None:
        """Emit the reply to XLA's query for the handler's API version and traits."""
        builder, extension = self.builder, self._load(self._frame, _FRAME_EXTENSION)
        with builder.if_then(builder.icmp_unsigned("!=", extension, WORD(0))):
            kind = builder.load(self._get_field(extension, _EXTENSION_TYPE, INT))
            with builder.if_then(builder.icmp_unsigned("==", kind, INT(_METADATA_TYPE_ID))):
                metadata = self._load(extension, _EXTENSION_METADATA)
                builder.store(WORD(1 << 32), self._get_field(metadata, _METADATA_VERSION))
                builder.store(INT(0), self._get_field(metadata, _METADATA_TRAITS, INT))
                builder.ret(WORD(0))

    def _call_api(self, index: int, *fields: Any) -> tuple[Any, Any]:
        """Return the result, and the struct of arguments: its size, no extension, and `fields`."""
        function = self._load(self._load(self._frame, _FRAME_API), index)
        arguments = self.build_array(WORD(8 * (2 + len(fields))), WORD(0), *fields)
        return self.call_address(function, WORD, arguments), arguments

    def _get_field(self, address: Any, index: int, field_type: ir.Type = WORD) -> Any:
        field = self.builder.add(address, WORD(8 * index))
        return self.builder.inttoptr(field, field_type.as_pointer())

    def _load(self, address: Any, index: int) -> Any:
        return self.builder.load(self._get_field(address, index))


@cache
def initialize_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def optimize_module(source: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Parse the LLVM IR `source`, and optimise it at -O2 for `machine`."""
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    passes.getModulePassManager().run(module, passes)
    return module


@cache  # for the life of the process, as XLA cannot unregister a handler
def compile_for_host(source: str) -> Callable[[str], int]:
    """Return a function that returns the address of a symbol in the LLVM IR `source`."""
    initialize_llvm()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu, features)
    engine = llvm.create_mcjit_compiler(optimize_module(source, machine), machine)
    engine.finalize_object()
    return engine.get_function_address


def register_handler(
    signature: Signature, source: str, platform: str, identity: str, scratch_bytes: int
) -> Launcher:
    """Register the handler in `source`, under a name that depends on `identity` alone.

    So XLA's program holds no address, and its persistent cache is valid in any process.
    """
    name = f"jaxgraph_{signature.name}_{sha256(identity.encode()).hexdigest()[:24]}"
    _register_target(name, source, platform)
    aliases = {index: index for index in range(signature.state_count)}
    types = signature.get_output_types()
    scratch_types = [jax.ShapeDtypeStruct([scratch_bytes], "uint8")] if scratch_bytes else []
    call = jax.ffi.ffi_call(name, types + scratch_types, input_output_aliases=aliases)
    return lambda *inputs: call(*inputs)[: len(types)]


@cache
def _register_target(name: str, source: str, platform: str) -> None:
    handler = ctypes.cast(compile_for_host(source)("handler"), ctypes.CFUNCTYPE(None))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform=platform)
