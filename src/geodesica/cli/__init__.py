"""The command line. Commands import the library only when they run, so that `--help` is instant."""

import atexit
import gc
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from geodesica import __version__
from geodesica._progress import on_first_compilation
from geodesica.cli import classify, compare, curves, demo, dti, register, regression, stats
from geodesica.cli.job import leaving_on_sigterm
from geodesica.cli.output import complain

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(stats.stats)
app.command()(compare.compare)
app.command()(classify.classify)
app.command("test")(regression.regression_test)
app.command()(curves.curves)
app.add_typer(dti.app, name="dti")
app.add_typer(register.app, name="register")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"geodesica {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["--help", "-h"]})
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Statistics on covariance matrices, tensors, rotations and poses."""


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Python searches the imported modules for garbage again and again, and at exit: a third of a short command."""
    atexit.register(gc.freeze)
    before = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _note_compiling() -> None:
    complain("Note", "Compiling for this machine, which takes some seconds. Later runs reuse the result and are quick.")


def main() -> None:
    # Redirected output on Windows is in a code page, which may lack letters of the user's names and labels.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    with warnings.catch_warnings(), leaving_on_sigterm(), _collecting_seldom(), on_first_compilation(_note_compiling):
        warnings.showwarning = lambda message, *unused, **ignored: complain("Warning", str(message))
        try:
            # On Windows, Typer expands even a quoted pattern, which would run the two groups together.
            app(prog_name="geodesica", windows_expand_args="group-test" not in sys.argv)
        except (ValueError, ImportError) as error:
            complain("Error", str(error))
        except OSError as error:
            complain("Error", f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except (ArithmeticError, RuntimeError) as error:
            complain("Error", f"The computation failed: {error}. Look for an option or a value of extreme size.")
        except MemoryError:
            complain("Error", "The data do not fit in memory. Use a part of them.")
    raise SystemExit(1)
