"""`jaxgraph reproduce`: rerun the papers' experiments, and report a verdict on each claim."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Option

from jaxgraph.cli.figures import write_figure
from jaxgraph.cli.options import FigureFormat, FigureFormatOption, OutputOption
from jaxgraph.cli.output_directory import create_output_directory
from jaxgraph.core.validation import validate_choice
from jaxgraph.papers import EXPERIMENTS

_LEGEND = """\
Labels refer to Hamdi et al. (2014), unless they name Yin et al. (2009).
"Our question" marks a question that jaxgraph asks: it is not a claim of either paper.
"""


def run_reproduce(
    out: OutputOption = Path("jaxgraph-papers"),
    only: Annotated[
        list[str] | None,
        Option(help=f"Run only this experiment; repeatable. One of {', '.join(EXPERIMENTS)}."),
    ] = None,
    figure_format: FigureFormatOption = FigureFormat.PNG,
) -> None:
    """Test the claims of Hamdi et al. (2014) and Yin et al. (2009), and plot the experiments."""
    names = [validate_choice("--only", name, EXPERIMENTS) for name in only or EXPERIMENTS]
    rows = []
    with create_output_directory(out, "claims.csv") as output_directory:
        print(_LEGEND)
        for name in dict.fromkeys(names):
            path = output_directory / f"{name}.{figure_format}"
            with write_figure(path, [1, 1]) as axes:
                for claim in EXPERIMENTS[name](*axes):
                    rows.append(claim.to_row() | {"figure": path.name})
                    print(f"{claim.label:44}{claim.verdict}", flush=True)
            _write_tables(rows, output_directory)
    print(f"Wrote the figures, claims.md and claims.csv in {output_directory}")


def _write_tables(rows: list[dict[str, str]], output_directory: Path) -> None:
    """Write `rows` to claims.csv and, as a Markdown table, to claims.md."""
    with open(output_directory / "claims.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (output_directory / "claims.md").write_text(table, encoding="utf-8")
