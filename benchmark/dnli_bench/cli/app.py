"""The command table, and the only place where errors become exit codes."""

import io
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from dnli_bench.cli import audit, baseline, compare, demo, leaderboard, report, score, submit, tasks, validate
from dnli_bench.cli.options import example
from dnli_bench.errors import DnliError, UnavailableError, UsageError
from dnli_bench.text import printable
from dnli_bench.version import __version__

_EXIT_CODES = {UsageError: 2, UnavailableError: 3}

app = typer.Typer(
    rich_markup_mode="markdown", add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command(epilog=score.EXAMPLE)(score.score)
app.command(epilog=validate.EXAMPLE)(validate.validate)
app.command(epilog=compare.EXAMPLE)(compare.compare)
app.command(epilog=report.EXAMPLE)(report.report)
app.command(epilog=baseline.EXAMPLE)(baseline.baseline)
app.command(epilog=submit.EXAMPLE)(submit.submit)
app.command(epilog=leaderboard.EXAMPLE)(leaderboard.leaderboard)
app.command(epilog=audit.EXAMPLE)(audit.audit)
app.command(epilog=audit.SPLIT_EXAMPLE)(audit.audit_split)
app.command(epilog=audit.OVERLAP_EXAMPLE)(audit.audit_overlap)
app.command(epilog=demo.EXAMPLE)(demo.demo)
app.command(epilog=baseline.RECIPE_EXAMPLE)(baseline.recipe)
app.command(epilog=validate.SCHEMA_EXAMPLE)(validate.schema)
app.add_typer(tasks.app, name="tasks")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dnli-bench {__version__}")
        raise typer.Exit


@app.callback(epilog=example("demo", "score run.jsonl"))
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Validate, score and rank predictions of how people's NLI judgements are spread.

    Exit codes: 0 done, 1 bad input or a failed check, 2 wrong usage, 3 data or a model cannot be had.
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    try:
        app(list(arguments), prog_name="dnli-bench", obj=shlex.join(["dnli-bench", *arguments]))
    except DnliError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return _EXIT_CODES.get(type(error), 1)
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console without α or ± must not end the run
    sys.exit(run(sys.argv[1:]))
