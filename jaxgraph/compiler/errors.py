"""The exception that makes a function fall back to XLA."""


class UnsupportedError(Exception):
    """The function has a primitive, a dtype or a size for which the compiler has no rule."""
