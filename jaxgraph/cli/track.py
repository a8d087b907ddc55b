"""`jaxgraph track`: estimate a recorded network's degree distribution, one sample per contact."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import jax
import numpy as np
from typer import Option

import jaxgraph as jg
from jaxgraph.blocks.segments import MAX_SEGMENT_LENGTH
from jaxgraph.cli.figures import write_figure
from jaxgraph.cli.options import (
    GRID_HELP,
    ColumnsOption,
    EncodingOption,
    FigureFormat,
    FigureFormatOption,
    FileArgument,
    HeaderOption,
    OutputOption,
    SeedOption,
    TimeFormatOption,
    parse_grid,
)
from jaxgraph.cli.output_directory import create_output_directory
from jaxgraph.cli.tables import RARE_NOTE, describe_grid_edge, format_table, select_grid_minimum
from jaxgraph.core.validation import validate_choice
from jaxgraph.io.csv_export import write_csv
from jaxgraph.plot.labels import format_number

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_TRAJECTORY_MEASUREMENT_COUNT = 500
_DEFAULT_REPLICA_STEP_BUDGET = 10**7
_WEIGHTINGS = {"mse": "contact", "time_mse": "time"}


def run_track(
    file: FileArgument,
    columns: ColumnsOption = None,
    header: HeaderOption = None,
    encoding: EncodingOption = "utf-8",
    time_format: TimeFormatOption = None,
    window: Annotated[
        str | None,
        Option(help="Lifetime of an edge after a contact: a number, or for dates, '7 days'."),
    ] = None,
    sampler: Annotated[str, Option(help="Node sampler: uniform or walk.")] = "uniform",
    step_size: Annotated[
        str | None, Option(help=f"Step sizes. {GRID_HELP} Default: 16, from 1 / contacts to 0.5.")
    ] = None,
    replicas: Annotated[
        int | None, Option(help="Runs per step size. Default: 64, or fewer for a long record.")
    ] = None,
    seed: SeedOption = 0,
    out: OutputOption = Path("jaxgraph-track"),
    figure_format: FigureFormatOption = FigureFormat.PNG,
) -> None:
    """Replay a network, and track its degree distribution from one sampled node per contact.

    Prints the MSE over the whole record for each step size, weighted by contact and, if the
    contacts have times, by time. Writes the estimated and the true distribution at the step size
    with the lowest MSE by contact, and a figure.
    """
    samplers: dict[str, Any] = {"uniform": jg.UniformNode(), "walk": jg.RandomWalk()}
    node_sampler = samplers[validate_choice("--sampler", sampler.lower(), samplers)]
    step_sizes = None if step_size is None else np.unique(parse_grid("--step-size", step_size))
    with create_output_directory(out, "track.csv") as output_directory:
        network = jg.read_edges(
            file, columns, header=header, encoding=encoding, time_format=time_format
        )
        print(network, flush=True)
        source = jg.RecordedNetwork(network, _parse_window(window), sampler=node_sampler)
        if step_sizes is None:
            step_sizes = np.geomspace(1 / max(source.length, 10), 0.5, 16)
        if replicas is None:
            replicas = int(np.clip(_DEFAULT_REPLICA_STEP_BUDGET // source.length, 2, 64))

        tracker, over = jg.EWMA(step_sizes[0]), {"step_size": step_sizes}
        study = jg.sweep(source, tracker, over, replicas=replicas, seed=seed, exact=False)
        metrics = [name for name in _WEIGHTINGS if name in study]
        variables = [name + suffix for name in metrics for suffix in ("", "_se")]
        errors = study[variables].to_dataframe().reset_index()
        print(format_table(errors, [RARE_NOTE if rare else "" for rare in study.rare.values]))
        curves = _stack_weightings(study, metrics)
        for weighting in curves.weighting.values:
            print(f"Weighted by {weighting}: {_describe_minimum(curves.sel(weighting=weighting))}")

        selected_step_size = select_grid_minimum(study).step_size.item()
        key, schedule = jax.random.key(seed % 2**32), _choose_trajectory_schedule(source.length)
        runs = jax.device_get(jg.simulate(key, source, jg.EWMA(selected_step_size), **schedule))
        write_csv(errors, output_directory / "mse.csv")
        write_csv(_build_trajectory_table(runs, network), output_directory / "track.csv")
        with write_figure(output_directory / f"track.{figure_format}", [1.25, 0.85]) as axes:
            degrees, unix_time = _find_frequent_degrees(runs), time_format != "number"
            jg.plot.tracked(runs, network, degrees, unix_time=unix_time, ax=axes[0])
            axes[0].set_title(rf"One run at $\varepsilon = {format_number(selected_step_size)}$")
            jg.plot.mse(curves, ax=axes[1]).set_title("Error over the whole record")
    print(f"Wrote track.csv, mse.csv and track.{figure_format} in {output_directory}")


def _parse_window(text: str | None) -> float | str | None:
    """Return `text` as a float if it is numeric, and unchanged otherwise."""
    try:
        return text and float(text)
    except ValueError:
        return text


def _stack_weightings(study: xr.Dataset, metrics: list[str]) -> xr.Dataset:
    """Return `study` with its `metrics` as one `mse`, along a `weighting` dimension."""
    variables = {
        f"mse{suffix}": study[[name + suffix for name in metrics]]
        .to_dataarray("weighting")
        .assign_coords(weighting=[_WEIGHTINGS[name] for name in metrics])
        for suffix in ("", "_se")
    }
    return study[["rare"]].assign(variables)


def _describe_minimum(curve: xr.Dataset) -> str:
    """Describe the minimum of `curve`. Its step size is called the best only if it is interior."""
    minimum = select_grid_minimum(curve)
    step_size, mse = minimum.step_size.item(), minimum.mse.item()
    if note := describe_grid_edge(step_size, curve.step_size.values):
        return f"The lowest MSE is {mse:.3g}, at step size {step_size:.3g} ({note})."
    return f"The best step size is {step_size:.3g}, with an MSE of {mse:.3g}."


def _choose_trajectory_schedule(contact_count: int) -> dict[str, Any]:
    """Return `simulate` options for evenly spaced measurements that end at the last contact."""
    every = max(contact_count // _TRAJECTORY_MEASUREMENT_COUNT, 1)
    every = every // MAX_SEGMENT_LENGTH * MAX_SEGMENT_LENGTH or every  # whole segments run fastest
    burn_in = contact_count % every
    return {"burn_in": burn_in, "steps": contact_count - burn_in, "every": every}


def _build_trajectory_table(runs: jg.Runs, network: jg.Network) -> pd.DataFrame:
    """Return one row per measurement and degree whose true or estimated fraction is positive."""
    import pandas as pd

    row, degree = np.nonzero((runs.target > 0) | (runs.estimate > 1e-9))
    contacts = np.asarray(runs.step)[row]
    times = {} if network.times is None else {"time": network.times[contacts - 1]}
    fractions = {"tracked": runs.estimate[row, degree], "true": runs.target[row, degree]}
    return pd.DataFrame({"contacts": contacts, **times, "degree": degree, **fractions})


def _find_frequent_degrees(runs: jg.Runs) -> list[int]:
    """Return the three positive degrees with the largest mean fraction, in ascending order."""
    return sorted((np.argsort(runs.target[:, 1:].sum(0))[-3:] + 1).tolist())
