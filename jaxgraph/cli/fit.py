"""`jaxgraph fit`: fit a power law and the duplication model to a network, and test the fits."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Option

import jaxgraph as jg
from jaxgraph.cli.figures import write_figure
from jaxgraph.cli.options import (
    ColumnsOption,
    EncodingOption,
    FigureFormat,
    FigureFormatOption,
    FileArgument,
    HeaderOption,
    OutputOption,
    SeedOption,
    TimeFormatOption,
)
from jaxgraph.cli.output_directory import create_output_directory
from jaxgraph.core.validation import validate_integer, validate_probabilities
from jaxgraph.fitting.duplication import MIN_NODES, MIN_REPLICAS
from jaxgraph.fitting.samples import read_values
from jaxgraph.io.csv_export import write_csv


def run_fit(
    file: FileArgument,
    columns: ColumnsOption = None,
    header: HeaderOption = None,
    encoding: EncodingOption = "utf-8",
    time_format: TimeFormatOption = None,
    x_min: Annotated[
        int | None, Option(help="Lower bound of the power law. Default: estimate it.")
    ] = None,
    bootstrap: Annotated[
        int, Option(help="Bootstrap samples for the power law's goodness-of-fit test.")
    ] = 2500,
    deletion: Annotated[
        float | None,
        Option(help="Fixed deletion fraction; 0 is pure growth. Default: estimate it."),
    ] = None,
    replicas: Annotated[int, Option(help="Graphs to simulate from the duplication fit.")] = 400,
    seed: SeedOption = 0,
    out: OutputOption = Path("jaxgraph-fit"),
    figure_format: FigureFormatOption = FigureFormat.PNG,
) -> None:
    """Fit a power law and the duplication model to a network's degrees, and test both.

    For a file with one count per line, only the power law is fitted.
    """
    # The duplication fit is last, so its own checks would follow the power law's bootstrap.
    validate_integer("--replicas", replicas, MIN_REPLICAS)
    if deletion is not None:
        validate_probabilities("--deletion", deletion, [0])
    with create_output_directory(out, "fit.csv") as output_directory:
        data = read_values(file, columns, header=header, encoding=encoding, time_format=time_format)
        print(data if isinstance(data, jg.Network) else f"{len(data):,} values", flush=True)
        degrees = data.degrees[data.degrees > 0] if isinstance(data, jg.Network) else np.zeros(0)
        can_fit_duplication, fits = len(degrees) >= MIN_NODES, dict[str, Any]()

        if can_fit_duplication and not np.ptp(degrees):
            print(f"Every degree is {degrees[0]}, so there is no power law to fit.")
        else:
            fits["power law"] = jg.fit_power_law(data, x_min, bootstrap=bootstrap, seed=seed)
            print(fits["power law"], flush=True)
        if can_fit_duplication:
            options: dict[str, Any] = {"deletion": deletion, "replicas": replicas, "seed": seed}
            fits["duplication"] = jg.fit_duplication(data, **options)
            print(fits["duplication"])
        elif isinstance(data, jg.Network):
            print(f"The duplication model requires at least {MIN_NODES} non-isolated nodes.")
        else:
            print("The duplication model requires an edge list, so it was not fitted.")
        _write_table(fits, output_directory / "fit.csv")
        with write_figure(output_directory / f"fit.{figure_format}", [1.25]) as (ax,):
            quantity = "degree" if isinstance(data, jg.Network) else "count"
            jg.plot.fit(*fits.values(), quantity=quantity, ax=ax)
    print(f"Wrote fit.csv and fit.{figure_format} in {output_directory}")


def _write_table(fits: dict[str, Any], path: Path) -> None:
    """Write one row for each quantity of each of `fits`."""
    import pandas as pd

    rows = [(name, *item) for name, fit in fits.items() for item in fit.to_dict().items()]
    write_csv(pd.DataFrame(rows, columns=["fit", "quantity", "value"]), path)
