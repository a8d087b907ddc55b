"""Control flow for functions that write to Refs, and so need little or no loop carry."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, Ref, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

# The identity on a predicate. `program.py` adds that predicate to the loops that it encloses.
_guard_p = Primitive("guard")
_guard_p.def_impl(lambda is_clear: is_clear)
_guard_p.def_abstract_eval(lambda is_clear: is_clear)
batching.defvectorized(_guard_p)
mlir.register_lowering(_guard_p, lambda _, is_clear: [is_clear])


def when(condition: Array, body: Callable[[], Any]) -> None:
    """Call `body()` if `condition` holds."""

    def call_body() -> None:
        body()

    lax.cond(condition, call_body, lambda: None)


def call_until_set(flags: Ref, body: Callable[[], Any]) -> None:
    """Call `body()` if the scalar `flags` is 0. In a kernel, its loops end once that changes."""
    when(_guard_p.bind(flags[...] == 0), body)


def for_range(start: ArrayLike, stop: ArrayLike, body: Callable[[Array], None]) -> None:
    """Call `body(index)` for each int32 `index` from `start` up to `stop`."""

    def advance(index: Array) -> Array:
        body(index)
        return index + 1

    lax.while_loop(lambda index: index < stop, advance, jnp.int32(start))


def do_while[T](body: Callable[[T], tuple[T, Array]], carry: T) -> T:
    """Run `carry, should_continue = body(carry)` once, and again while `should_continue`."""
    start = carry, jnp.array(True)
    return lax.while_loop(lambda state: state[1], lambda state: body(state[0]), start)[0]
