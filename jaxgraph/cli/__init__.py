"""The `jaxgraph` command."""

import os
import sys
from typing import Annotated

import typer

from jaxgraph.cli.compilation_cache import configure_compilation_cache
from jaxgraph.cli.device import format_versions, run_check
from jaxgraph.cli.fit import run_fit
from jaxgraph.cli.reproduce import run_reproduce
from jaxgraph.cli.sweep import run_sweep
from jaxgraph.cli.track import run_track

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("sweep", short_help="Measure MSE over step sizes and switching rates.")(run_sweep)
app.command("reproduce", short_help="Rerun the two papers and test their claims.")(run_reproduce)
app.command("track", short_help="Track an edge list's degree distribution over time.")(run_track)
app.command("fit", short_help="Fit a power law and the duplication model to an edge list.")(run_fit)
app.command("check")(run_check)

_SIGINT_EXIT_CODE = 130


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the software versions and the devices.")
    ] = False,
) -> None:
    """Monte Carlo studies of switching random graphs and their trackers."""
    if version:
        print(format_versions())
        raise typer.Exit
    configure_compilation_cache()


def main() -> None:
    """Run the command in `sys.argv`. Report a ValueError or OSError without a traceback."""
    try:
        app(prog_name="jaxgraph")
    except FileNotFoundError as error:
        hint = f"check the path, which is relative to {os.getcwd()} unless it is absolute"
        message = f"{error.filename!r} does not exist: {hint}." if error.filename else error
        sys.exit(f"Error: {message}")
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")
    except SystemExit as exit_request:
        if exit_request.code == _SIGINT_EXIT_CODE:
            # A normal exit would join the compilation thread.
            sys.stdout.flush()
            os._exit(_SIGINT_EXIT_CODE)
        raise
