"""`dnli-bench verify`."""

import os
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_table, say
from dnli_bench.errors import InputError
from dnli_bench.extras import require_extra
from dnli_bench.predictions.submission import TaskLoader

if TYPE_CHECKING:
    from dnli_bench.board.verifying import Rerunnable

EXAMPLES = {"verify": ["verify submissions/my-model", "verify my-model --items 500"]}


def _open_predictor(path: Path, data_dir: Path | None) -> "tuple[Rerunnable, Container[str]] | None":
    """Open a stranger's predictor for the board, which cannot import the baselines. See `OpenPredictor`."""
    require_extra("analysis", "verify")
    from dnli_baselines.fits import open_fits
    from dnli_baselines.models.stored import read_predictor

    stored = read_predictor(path)
    if stored.obstacle:
        return None
    for extra in stored.extras:
        require_extra(extra, "This predictor")
    return open_fits(path, device="cpu", trusted=False, data_dir=data_dir), stored.tasks


def verify(
    entry: Annotated[Path, typer.Argument(metavar="ENTRY", help="An entry's folder, or its name in submissions/.")],
    items: Annotated[int, typer.Option("--items", min=1, help="How many test items to draw for each task.")] = 100,
    if_checkable: Annotated[
        bool, typer.Option("--if-checkable", help="Do not fail for what has no predictor that others can rerun.")
    ] = False,
    task: Annotated[list[str] | None, typer.Option("--task", "-t", help="The task files of its board.")] = None,
    data_dir: opt.DataDir = None,
) -> None:
    """Rerun an entry's saved predictor on freshly drawn test items, and fail if its predictions differ."""
    from dnli_bench.board.verifying import TOLERANCE, verify_entry

    folder = entry if os.path.lexists(entry) else "submissions" / entry
    if not folder.is_dir():
        raise InputError(f"{entry}: is not an entry. Name a folder that `dnli-bench submit` wrote.")
    gold = replace(TaskLoader.of(task, data_dir), may_lack_own=True)
    result = verify_entry(folder, gold, items, lambda path: _open_predictor(path, data_dir))
    name, checks = result.name, result.checks
    if checks:
        rows = [[c.run, c.task, f"{c.items:,}", f"{c.differing:,}", f"{c.largest:.6f}"] for c in checks]
        print_table(["Run", "Task", "Items", "Differing", "Largest difference"], rows)
    if differing := sum(check.differing for check in checks):
        raise InputError(
            f"{name}: is not what its predictor gives. {differing:,} of {sum(check.items for check in checks):,} "
            f"items differ by more than {TOLERANCE:g}. Submit the predictor's own output, made on a CPU in float32."
        )
    if result.obstacle:
        extent = " as a whole" if checks else ""
        message = f"{name}: is not checkable{extent}. {result.obstacle}"
        if not if_checkable:
            raise InputError(f"{message} docs/submitting.md says how to make an entry checkable.")
        say(message)
    else:
        say(f"{name}: verified. Its predictor gives these predictions, to within {TOLERANCE:g}.")
