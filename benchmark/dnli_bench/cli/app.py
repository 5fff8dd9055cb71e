"""The command table, and the only place where errors become exit codes."""

import gc
import importlib
import io
import os
import re
import shlex
import sys
import traceback
import warnings
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from dnli_bench.cli.options import example
from dnli_bench.io.errors import DnliError, UnavailableError, UsageError
from dnli_bench.io.files import own_record
from dnli_bench.io.install import __version__
from dnli_bench.io.messages import printable

COMMANDS = {
    "score": "score",
    "validate": "score",
    "compare": "score",
    "table": "reports",
    "report": "reports",
    "judge": "judge",
    "train": "train",
    "predict": "predict",
    "baseline": "baseline",
    "curves": "baseline",
    "submit": "board",
    "verify": "board",
    "leaderboard": "board",
    "annotators": "annotators",
    "audit": "audit",
    "audit-split": "audit",
    "audit-overlap": "audit",
    "demo": "reports",
    "recipe": "baseline",
    "prompt": "baseline",
    "schema": "score",
    "tasks": "tasks",
}
"""Each command's module. It holds a function or Typer group of the command's name, and EXAMPLES for the help."""

_EXIT_CODES = {UsageError: 2, UnavailableError: 3}
_TORCH_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory|_STATUS_ALLOC_FAILED")
_ON_A_GPU = re.compile(r"\b(?:CUDA|CUBLAS|CUDNN|HIP|MPS|XPU)")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dnli-bench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Work with several votes an item: score predictions of them, check them, and train and test models on them.

    Exit codes: 0 done, 1 bad input or a failed check, 2 wrong usage, 3 data or a model cannot be had.
    """


def _application(names: Iterable[str]) -> typer.Typer:
    """Return the Typer application with these commands, whose modules it imports."""
    app = typer.Typer(
        rich_markup_mode="markdown", add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback(epilog=example("demo", "score run.jsonl"))(_root)
    for name in names:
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
        try:
            with own_record():
                app(list(arguments), prog_name="dnli-bench", obj=shlex.join(["dnli-bench", *arguments]))
        finally:
            sys.stdout.flush()  # here, where a full disk can still change the exit code
    except DnliError as error:
        return _print_error(str(error), _EXIT_CODES.get(type(error), 1))
    except BrokenPipeError:
        return 1  # the reader has what it wanted, as `head` does
    except OSError as error:
        return _print_error(f"{error.filename or 'The output'}: {error.strerror or error}. The result is incomplete.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _TORCH_OUT_OF_MEMORY.search(str(error)):
            raise
        return _print_error(_out_of_memory_message(error, arguments))
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _out_of_memory_message(error: Exception, arguments: Sequence[str]) -> str:
    """Return a message that says which memory ran out, and which of the command's own flags help."""
    if not _ON_A_GPU.search(str(error)):
        return "Out of memory. Split the input, or use a smaller model or --batch-tokens."
    if arguments[0] not in ("baseline", "train"):
        return "The GPU is out of memory. Free it, or pass --device cpu."
    return (
        "The GPU is out of memory. To predict, lower --batch-tokens (try 2048) or --samples, or pass --dtype bfloat16. "
        "To train, lower the recipe's batch_size. --device cpu needs no GPU."
    )


def _print_error(message: str, code: int = 1) -> int:
    """Print an error on stderr, and return the exit code."""
    print(f"error: {printable(message)}", file=sys.stderr)
    return code


def _set_up_streams() -> None:
    """Write UTF-8 to files and pipes whatever the locale, and keep control codes out of what Python itself prints."""
    if isinstance(sys.stdout, io.TextIOWrapper) and isinstance(sys.stdout.buffer, io.RawIOBase):
        # Under `python -u`, what a short write leaves would be lost.
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a terminal without α or ± must not end the run
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    format_warning = warnings.formatwarning
    warnings.formatwarning = lambda *given, **named: printable(format_warning(*given, **named))
    sys.excepthook = lambda _, error, __: sys.stderr.write(printable("".join(traceback.format_exception(error))))


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    if sys.stdout is None:
        sys.exit(_print_error("Standard output is closed. Send it to a file."))
    _set_up_streams()
    # Rows hold no cycles, yet at its usual pace the collector takes a tenth of a score, and more on large files.
    gc.set_threshold(100_000, 20, 100)
    code = run(sys.argv[1:])
    if code:  # what could not be written must not fail a second time on the way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    gc.freeze()
    sys.exit(code)
