"""`dnli-bench verify`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_table, require_extra, say
from dnli_bench.errors import InputError, UsageError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.text import some

EXAMPLES = {"verify": ["verify submissions/my-model", "verify my-model --items 500"]}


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
    from dnli_bench.board.entry import check_no_links, read_entry, run_files
    from dnli_bench.board.stored_predictor import adapter_files, obstacle_to_checking, stored_predictors
    from dnli_bench.board.submitting import open_runs
    from dnli_bench.board.verifying import TOLERANCE, Check, check_run

    folder = entry if os.path.lexists(entry) else "submissions" / entry
    if not folder.is_dir():
        raise InputError(f"{entry}: is not an entry. Name a folder that `dnli-bench submit` wrote.")
    check_no_links(folder)
    name, files = read_entry(folder.resolve()).name, run_files(folder)
    gold = replace(TaskLoader.of(task, data_dir), may_lack_own=True)
    opened = open_runs([[str(path)] for path in files], gold, ReadOptions())
    covered = {row.task for path in files for row in read_predictions(path)._rows if row.task} if task else set()
    if unchecked := sorted(covered - opened[0].tasks.keys()):
        raise UsageError(f"{name}: also covers {some(unchecked)}. Give a --task for each task of the entry.")
    runs, checks = dict(zip(files, opened, strict=True)), list[Check]()
    adapter_files(list(stored_predictors(folder).values()))
    for path, predictor in stored_predictors(folder).items():
        require_extra("analysis", "verify")
        from dnli_baselines.fits import open_fits
        from dnli_baselines.models.stored import read_predictor

        if not (stored := read_predictor(predictor)).obstacle:
            for extra in stored.extras:
                require_extra(extra, "This predictor")
            checks += check_run(
                path, runs[path], open_fits(predictor, device="cpu", trusted=False), stored.tasks, items
            )
    if checks:
        rows = [[c.run, c.task, f"{c.items:,}", f"{c.differing:,}", f"{c.largest:.6f}"] for c in checks]
        print_table(["Run", "Task", "Items", "Differing", "Largest difference"], rows)
    if differing := sum(check.differing for check in checks):
        raise InputError(
            f"{name}: is not what its predictor gives. {differing:,} of {sum(check.items for check in checks):,} "
            f"items differ by more than {TOLERANCE:g}. Submit the predictor's own output, made on a CPU in float32."
        )
    if obstacle := obstacle_to_checking(folder, list(opened[0].tasks)):
        message = f"{name}: is not checkable{' as a whole' * bool(checks)}. {obstacle}"
        if not if_checkable:
            raise InputError(f"{message} docs/submitting.md says how to make an entry checkable.")
        say(message)
    else:
        say(f"{name}: verified. Its predictor gives these predictions, to within {TOLERANCE:g}.")
