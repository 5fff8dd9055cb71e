"""Reviewing a pull request: its new and changed entries are held to the rules, and summarised in Markdown.

Checking that an entry's runs are what its saved predictors give, on test items that nobody can know in advance.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from dnli_bench.board import submitting as rules
from dnli_bench.board.entry import (
    adapter_files,
    check_no_links,
    check_predictor_track,
    entry_folders,
    obstacle_to_checking,
    read_entry,
    read_stored_predictor,
    stored_predictors,
    without_local_paths,
)
from dnli_bench.board.publishing import markdown_view
from dnli_bench.board.ranking import Rescored, build_board, rescore
from dnli_bench.board.submitting import open_whole_runs
from dnli_bench.board.views import views
from dnli_bench.data import Floats
from dnli_bench.data.task import Inputs
from dnli_bench.io.errors import InputError, UsageError
from dnli_bench.io.messages import markdown_text, some
from dnli_bench.predictions.matching import Aligned
from dnli_bench.predictions.reading import read_predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, run_files
from dnli_bench.predictions.writing import ALL


@dataclass(frozen=True)
class Review:
    """The `summary` in Markdown, and the reasons, if any, why the change is not accepted."""

    summary: str
    refusals: list[str]


def _contents(folder: Path) -> dict[Path, bytes | Path]:
    """Return the bytes of each file in a folder, and the target of each link.

    Links are never followed, since they could lead to any file of the machine.
    """
    paths = [folder] if folder.is_symlink() else [folder, *folder.rglob("*")]
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def _check_entry(
    each: Rescored, folder: Path, former: Path | None, others: Sequence[Rescored], gold: TaskLoader
) -> None:
    """Raise an InputError if a new or changed entry breaks a rule. `former` is its folder before the change."""
    entry, names = each.entry, [str(path) for path in run_files(folder)]
    if former is None:
        rules.check_new_name(entry.name, [other.name for other in entry_folders(folder.parent)])
    rules.check_title(entry.title)
    rules.check_runs_differ(each.runs, names)
    rivals = rules.read_rivals([former] if former else [], [*map(gold.task, each.runs[0])])
    rules.check_no_copy(entry, each.runs, names, rivals + [rules.Rival(other.entry, other.runs) for other in others])
    public = {folder / "entry.toml": {key: getattr(entry, key) for key in rules.PUBLIC_KEYS}}
    adapter_files(list(stored_predictors(folder).values()))
    for path in stored_predictors(folder).values():
        public[path] = read_stored_predictor(path)
        check_predictor_track(public[path], entry, path)
    for path, content in public.items():
        if found := without_local_paths(content)[1]:
            raise InputError(f"{path}: holds local paths: {some(found)}. Take them out, as `dnli-bench submit` does.")


def _bullet_section(title: str, items: Sequence[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {markdown_text(item)}" for item in items)] if items else []


def review(before: Path, after: Path, gold: TaskLoader) -> Review:
    """Review the entries in the folder `after` that differ from those in `before`."""
    if not before.is_dir():
        raise InputError(f"{before}: no such folder. Name the entries as they were before the change.")
    old, new = ({folder.name: folder for folder in entry_folders(side)} for side in (before, after))
    touched = [name for name in new if name not in old or _contents(old[name]) != _contents(new[name])]
    entries, refusals = {}, []
    for name, folder in new.items():
        try:
            entries[name] = rescore(folder, gold)
        except InputError as error:
            refusals.append(f"entry {name}: {error}")
    flags = []
    for name in touched:
        if name not in entries:
            continue
        for task, reason in entries[name].flags.items():
            flags.append(f"{name}, on {task}: {reason}. It is listed, but not ranked.")
        try:
            others = [each for key, each in entries.items() if key != name]
            _check_entry(entries[name], new[name], old.get(name), others, gold)
        except InputError as error:
            refusals.append(f"entry {name}: {error}")
    parts = [
        "# Not accepted" if refusals else "# The entries follow the rules",
        *_bullet_section("To correct", refusals),
        *_bullet_section("Removed", [name for name in old if name not in new]),
        *_bullet_section("Changed", [name for name in touched if name in old]),
        *_bullet_section("New", [name for name in touched if name not in old]),
        *_bullet_section("Too good to be true", flags),
    ]
    if touched and not refusals:
        for view in views(build_board(list(entries.values()), gold)):
            if view.track != ALL and any(row.name in touched for row in view.entries):
                parts += [f"## {markdown_text(view.title)}", markdown_view(view, bold=touched)]
    return Review("\n\n".join(part.rstrip("\n") for part in parts) + "\n", refusals)


TOLERANCE = 1e-3
"""How far a rerun probability may lie from the stored one.

Batching and another CPU move a float32 model's probabilities far less, and a blend with 1% of gold moves them more.
"""


class Rerunnable(Protocol):
    """The part of the baselines' predictor that is needed here, where they cannot be imported."""

    def shape(self, task: str, /) -> Inputs: ...

    def probs(self, task: str, texts: Sequence[tuple[str, ...]], /) -> Floats: ...

    def depends_on_batch(self, task: str, /) -> bool: ...


@dataclass(frozen=True)
class Check:
    """The result of rerunning `items` of one run on one task.

    `differing` counts the items with a probability beyond the tolerance, and `largest` is the largest difference.
    """

    run: str
    task: str
    items: int
    differing: int
    largest: float


@dataclass(frozen=True)
class Verification:
    """The result of verifying the entry `name`. `obstacle` says why not all of it could be checked, if that is so."""

    name: str
    checks: list[Check]
    obstacle: str | None


OpenPredictor = Callable[[Path], tuple[Rerunnable, Container[str]] | None]
"""A function that opens a predictor.json. It gives the predictor and its tasks, or None if a stranger cannot run it."""


def _rerun(run: Path, aligned: Aligned, predictor: Rerunnable, items: int) -> Check:
    """Predict some test items of one task again, and count those that differ from the stored run.

    If an item's answer depends on its batch, as under dropout, the whole task is rerun.
    """
    task, rows = aligned.task, aligned.task.rows("test")
    shape = predictor.shape(task.name)
    if shape.labels != task.labels or shape.fields not in (task.full.inputs.fields, ()):
        raise InputError(f"{run}: its predictor does not fit {task.name}. Submit the one that made the run.")
    if predictor.depends_on_batch(task.name):
        rerun = predictor.probs(task.name, task.full.texts)[rows]
    else:
        rows = np.random.default_rng().permutation(rows)[:items]  # unseeded, or the other items would be safe to fake
        rerun = predictor.probs(task.name, task.full.take(rows).texts)
    stored = aligned.probs[rows]
    if task.is_graded:
        stored, rerun = stored[:, :1], rerun[:, :1]
    gaps = np.nan_to_num(np.abs(stored - rerun).max(axis=1), nan=1.0)
    return Check(run.stem, task.name, len(rows), int((gaps > TOLERANCE).sum()), float(gaps.max()))


def verify_entry(folder: Path, gold: TaskLoader, items: int, open_predictor: OpenPredictor) -> Verification:
    """Rerun each saved predictor of an entry on `items` random test items of each task that it covers."""
    check_no_links(folder)
    name, files = read_entry(folder.resolve()).name, run_files(folder)
    opened = open_whole_runs([[str(path)] for path in files], gold, ReadOptions())
    if gold.asked:
        covered = {row.task for path in files for row in read_predictions(path)._rows if row.task}
        if unchecked := sorted(covered - opened[0].tasks.keys()):
            raise UsageError(f"{name}: also covers {some(unchecked)}. Give a --task for each task of the entry.")
    runs, predictors = dict(zip(files, opened, strict=True)), stored_predictors(folder)
    adapter_files(list(predictors.values()))  # this refuses adapters that are missing, altered or too large
    checks = []
    for path, predictor_file in predictors.items():
        if (found := open_predictor(predictor_file)) is None:
            continue
        predictor, tasks = found
        for task, aligned in runs[path].tasks.items():
            if task in tasks:
                checks.append(_rerun(path, aligned, predictor, items))
    return Verification(name, checks, obstacle_to_checking(folder, list(opened[0].tasks)))
