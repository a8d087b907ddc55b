"""Options that several commands use, and parsers for their values."""

from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from jaxgraph.core.validation import raise_value_error, validate_finite_array, validate_integer

GRID_HELP = "A comma-separated list, or FIRST:LAST:COUNT for log-spaced values."


class FigureFormat(StrEnum):
    PNG = auto()
    PDF = auto()
    SVG = auto()


FileArgument = Annotated[
    Path, Argument(help="An edge list, or a GML, GraphML, GEXF, Pajek or MatrixMarket file.")
]
ColumnsOption = Annotated[
    str | None, Option(help="Column names in order, such as source,target,weight,time.")
]
HeaderOption = Annotated[
    bool | None, Option(help="Whether the file has a header row. Default: detect it.")
]
EncodingOption = Annotated[str, Option(help="Text encoding, such as cp1252 or utf-16.")]
TimeFormatOption = Annotated[
    str | None, Option(help="A strptime format such as %y-%m-%d, or 'number'. Default: detect it.")
]
OutputOption = Annotated[
    Path, Option(help="Output directory. If it contains results, OUT-2, OUT-3, ... is used.")
]
FigureFormatOption = Annotated[FigureFormat, Option(help="File format of the figures.")]
SeedOption = Annotated[int, Option(help="Random seed.")]


def parse_numbers(flag: str, text: str) -> np.ndarray:
    """Parse numbers delimited by commas or spaces. A single number gives a 0-d array."""
    try:
        return np.array(text.replace(",", " ").split(), float).squeeze()
    except ValueError:
        raise_value_error(flag, text, "is not a list of numbers: expected a value such as 0.1,0.2")


def parse_grid(flag: str, text: str) -> np.ndarray:
    """Parse a list of numbers, or FIRST:LAST:COUNT for log-spaced values, into a vector."""
    if ":" not in text:
        return validate_finite_array(flag, np.atleast_1d(parse_numbers(flag, text)))
    fields = parse_numbers(flag, text.replace(":", ","))
    if fields.shape != (3,) or not (fields > 0).all():
        hint = "expected FIRST:LAST:COUNT, all positive, such as 1e-4:1e-2:5"
        raise_value_error(flag, text, f"is not a range: {hint}")
    first, last, count = fields
    return np.geomspace(first, last, validate_integer(f"{flag}'s count", count, 1, 10_000))
