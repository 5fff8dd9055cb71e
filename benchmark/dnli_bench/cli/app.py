"""The command table, and the only place where errors become exit codes."""

import gc
import importlib.util
import io
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from dnli_bench.cli.options import example
from dnli_bench.errors import DnliError, UnavailableError, UsageError
from dnli_bench.text import printable
from dnli_bench.version import __version__

COMMANDS = {
    "score": "score",
    "validate": "validate",
    "compare": "compare",
    "table": "table",
    "report": "report",
    "predict": "predict",
    "baseline": "baseline",
    "submit": "submit",
    "verify": "verify",
    "leaderboard": "leaderboard",
    "audit": "audit",
    "audit-split": "audit_splits",
    "audit-overlap": "audit_splits",
    "demo": "demo",
    "recipe": "baseline",
    "prompt": "baseline",
    "schema": "validate",
    "tasks": "tasks",
}
"""Each command's module. It holds a function or Typer group of the command's name, and EXAMPLES for the help."""

_EXIT_CODES = {UsageError: 2, UnavailableError: 3}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dnli-bench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Validate, score and rank predictions of how people's NLI judgements are spread.

    Exit codes: 0 done, 1 bad input or a failed check, 2 wrong usage, 3 data or a model cannot be had.
    """


def _application(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode="markdown", add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback(epilog=example("demo", "score run.jsonl"))(_root)
    for name in names:
        if not importlib.util.find_spec(f"dnli_bench.cli.{COMMANDS[name]}"):
            continue
        module = importlib.import_module(f"dnli_bench.cli.{COMMANDS[name]}")
        command = getattr(module, name.replace("-", "_"))
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, epilog=example(*module.EXAMPLES[name]))(command)
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code."""
    # Only the named command is loaded, so that it starts sooner. The help and the demo need them all.
    alone = bool(arguments) and arguments[0] in COMMANDS.keys() - {"demo"}
    app = _application(arguments[:1] if alone else COMMANDS)
    try:
        app(list(arguments), prog_name="dnli-bench", obj=shlex.join(["dnli-bench", *arguments]))
    except DnliError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return _EXIT_CODES.get(type(error), 1)
    except MemoryError:
        print("error: out of memory. Split the input, or use a smaller model or --batch-tokens.", file=sys.stderr)
        return 1
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console without α or ± must not end the run
    # Rows hold no cycles, yet at its usual pace the collector takes a tenth of a score, and more on large files.
    gc.set_threshold(100_000, 20, 100)
    code = run(sys.argv[1:])
    gc.freeze()
    sys.exit(code)
