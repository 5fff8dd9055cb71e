"""Describing tasks: which ones are built in, and a gold's size, its votes and how far people agree.

A task's items as `tasks export` writes them: the texts for a model, with the votes of dev items only.

`dnli-bench tasks`, and its commands `describe`, `fetch`, `export`, `new` and `pin`.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.options import print_json, print_table, say, warn
from dnli_bench.data.built_in import BENCHMARK, SPECS
from dnli_bench.data.task import HOW_TO_NAME_TEXTS, Split, Task
from dnli_bench.data.task_files import is_task_file
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, write_file
from dnli_bench.io.messages import csv_table, note, one_line
from dnli_bench.io.sources import PathLike, location, obtain
from dnli_bench.metrics.agreement import krippendorff_alpha, noise_by_metric, vote_noise
from dnli_bench.metrics.catalogue import entropy
from dnli_bench.predictions.systems import TaskLoader


def built_in_tasks(data_dir: PathLike | None) -> dict[str, dict[str, Any]]:
    """Return the "tasks" of `tasks --format json`, without reading or downloading any gold."""
    return {
        name: {
            "labels": spec.labels,
            "dev": spec.dev_size,
            "test": spec.test_size,
            "metric": spec.main_metric,
            "on_disk": all(location(file, data_dir).is_file() for file in spec.files),
        }
        for name, spec in BENCHMARK.items()
    }


def describe_task(task: Task, split: str) -> dict[str, Any]:
    """Return one task's part of `tasks describe --format json`. A figure that its gold cannot give is None."""
    gold = task.full.take(task.rows(split))
    votes = votes_per_item = alpha = None
    if (totals := gold.vote_totals) is not None:
        votes = round(totals.sum())
        votes_per_item = {"min": float(totals.min()), "mean": float(totals.mean()), "max": float(totals.max())}
        # The counts are rounded, as some files store their shares to two decimals.
        alpha = krippendorff_alpha(np.round(gold.human * totals[:, None]))
    return {
        "split": split,
        "kind": task.kind,
        "items": len(gold),
        "dev": task.dev_size,
        "test": len(task.full) - task.dev_size,
        "labels": list(task.labels),
        "shares": dict(zip(task.labels, gold.human.mean(axis=0).tolist(), strict=False)),
        "votes": votes,
        "votes_per_item": votes_per_item,
        "entropy": None if task.is_graded else float(entropy(gold.human).mean()),
        "unanimous": None if task.is_graded else float((gold.human.max(axis=1) == 1).mean()),
        "alpha": alpha,
        "vote_noise": noise_by_metric(vote_noise(gold, task.main_metric)),
        "human": asdict(task.human_bound) if task.human_bound else None,
        "data": task.data,
        "read": task.read,
    }


def _votes(gold: Split, row: int) -> list[float]:
    """Return an item's count of votes for each label, or its shares if the gold has no counts."""
    total = 1 if gold.vote_totals is None else gold.vote_totals[row]
    return [int(votes) if votes.is_integer() else votes for votes in (gold.human[row] * total).round(9).tolist()]


def exported_items(task: Task, split: str) -> list[dict[str, Any]]:
    """Return a row for each item of a split, with its uid and its texts. Only a dev item's row has its votes."""
    gold, items = task.full, []
    for row in task.rows(split):
        is_dev = row < task.dev_size
        item: dict[str, Any] = {"uid": gold.uids[row], "task": task.name, "split": "dev" if is_dev else "test"}
        item |= zip(gold.inputs.fields, gold.texts[row], strict=True)
        if is_dev:
            # The key is not "probs" or "counts", so that a script which adds its prediction to each row cannot pass
            # the gold along as one.
            item["human_votes"] = dict(zip(task.labels, _votes(gold, row), strict=True))
        items.append(item)
    return items


_MOST_LABELS_SHOWN = 12

tasks = typer.Typer(rich_markup_mode="markdown", add_completion=False)


@tasks.callback(invoke_without_command=True, epilog=opt.example("tasks"))
def _list(
    context: typer.Context,
    data_dir: opt.DataDir = None,
    format: Annotated[opt.FormatName, typer.Option("--format")] = opt.FormatName.table,
) -> None:
    """List the tasks, describe or fetch their gold, export their texts, or make a task of your own votes."""
    context.obj = data_dir
    if context.invoked_subcommand:
        return
    found = built_in_tasks(data_dir)
    if format == "json":
        print_json({"format": 1, "tasks": found})
    elif format == "csv":
        keys = ["dev", "test", "metric", "on_disk"]
        rows = [[name, " ".join(task["labels"]), *(task[key] for key in keys)] for name, task in found.items()]
        print(csv_table(["task", "labels", *keys], rows), end="")
    else:
        cells = []
        for name, task in found.items():
            sizes, on_disk = [f"{task['dev']:,}", f"{task['test']:,}"], "yes" if task["on_disk"] else "no"
            cells.append([name, ", ".join(task["labels"]), *sizes, task["metric"], on_disk])
        print_table(
            ["Task", "Labels, in order", "Dev", "Test", "Metric", "On disk"], cells, markdown=format == "markdown"
        )


def _description_lines(found: dict[str, Any]) -> dict[str, str]:
    """Return the description of one task as text, by the heading of each line."""

    def figure(value: float | None, digits: int = 4) -> str:
        return "-" if value is None else f"{value:,.{digits}f}"

    def bound(figures: dict[str, float] | None) -> str:
        return " / ".join(f"{figures[key]:.3f}" for key in ("jsd", "kl", "accuracy")) if figures else "-"

    each = found["votes_per_item"]
    split = f"({found['dev']:,} dev, {found['test']:,} test)" if found["split"] == "full" else found["split"]
    shares = [f"{label} ({share:.0%})" for label, share in found["shares"].items()]
    labels = ", ".join(shares[:_MOST_LABELS_SHOWN])
    if len(shares) > _MOST_LABELS_SHOWN:
        labels += f" and {len(shares) - _MOST_LABELS_SHOWN:,} more"
    return {
        "Items": f"{found['items']:,} {split}",
        "Labels": labels,
        "Votes": figure(found["votes"], 0),
        "Votes an item": " to ".join(dict.fromkeys(f"{each[end]:g}" for end in ("min", "max"))) if each else "-",
        "Unanimous items": "-" if found["unanimous"] is None else f"{found['unanimous']:.0%}",
        "Mean entropy (nats)": figure(found["entropy"]),
        "Krippendorff's alpha (nominal)": figure(found["alpha"]),
        "Vote noise (JSD / KL / accuracy)": bound(found["vote_noise"]),
        "Human, as published": bound(found["human"]),
    }


@tasks.command(epilog=opt.example("tasks describe chaosnli-m", "tasks describe --gold votes.csv"))
@opt.with_groups
def describe(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TASK]...", help="Default: all.")] = None,
    split: opt.SplitOption = opt.SplitName.full,
    format: Annotated[opt.FormatName, typer.Option("--format")] = opt.FormatName.table,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Show a task's items and votes, how far people agree, and the best score that its votes allow."""
    chosen = replace(gold, data_dir=gold.data_dir or context.obj).load(names or (None if gold.gold else ["all"]))
    loaded = [chosen.task(name) for name in chosen.asked]
    found = {task.name: describe_task(task, split.value) for task in loaded if len(task.rows(split.value))}
    if not found:
        raise UsageError(f"{', '.join(chosen.asked)} has no {split.value} split.")
    warnings = [warning for task in loaded for warning in task.warnings]
    if format == "json":
        print_json({"format": 1, "tasks": found, "warnings": warnings})
    elif format == "csv":
        keys, noise = ["split", "items", "votes", "entropy", "unanimous", "alpha"], ["jsd", "kl", "accuracy"]
        rows = [
            [name, *map(each.get, keys), *map((each["vote_noise"] or {}).get, noise)] for name, each in found.items()
        ]
        print(csv_table(["task", *keys, *(f"vote_noise_{key}" for key in noise)], rows), end="")
    else:
        for index, (name, each) in enumerate(found.items()):
            if index:
                print()
            print_table(["Task", name], list(_description_lines(each).items()), markdown=format == "markdown")
    warn(warnings)


@tasks.command(epilog=opt.example("tasks fetch", "tasks fetch chaosnli-m"))
def fetch(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TASK]...", help="Default: all.")] = None,
    data_dir: opt.DataDir = None,
) -> None:
    """Download the gold into the cache, or check the copy in your data folder."""
    folder = data_dir or context.obj
    chosen = TaskLoader.of(names or ["all"], folder)
    for path in chosen.files:
        if not is_task_file(path):
            say(f"{path}: SHA-256 verified")
    for file in dict.fromkeys(file for name in chosen.asked if name in SPECS for file in SPECS[name].files):
        obtain(file, folder)
        say(f"{location(file, folder)}: SHA-256 verified")


@tasks.command(epilog=opt.example("tasks export chaosnli-m -o inputs.jsonl"))
@opt.with_groups
def export(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="TASK...", help="Tasks, or `all`.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: standard output.")] = None,
    split: opt.SplitOption = opt.SplitName.full,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Write the texts for your model, with the votes of dev items only.

    Never show a uid to a model: the last letter of an SNLI or MNLI uid is the label that its writer intended.
    """
    chosen = replace(gold, data_dir=gold.data_dir or context.obj).load(names)
    if not chosen.asked:
        raise UsageError(f"Name a task to export: {', '.join(BENCHMARK)}, or all.")
    items = [item for name in chosen.asked for item in exported_items(chosen.task(name), split.value)]
    lines = [json.dumps(item) + "\n" for item in items]
    if not lines:
        raise UsageError(f"{', '.join(chosen.asked)} has no {split.value} split.")
    if output is None or str(output) == "-":
        print("".join(lines), end="")
    else:
        check_writable(output, chosen.files)
        write_file(output, "".join(lines))
        note(
            f"Wrote {len(lines):,} items to {output}. Keep the uids away from the model: they can give the label away."
        )
    warn(warning for name in chosen.asked for warning in chosen.task(name).warnings)


@tasks.command(epilog=opt.example("tasks new irony --gold votes.csv --gold-labels plain,ironic -o irony.toml"))
@opt.with_groups
def new(
    name: Annotated[str, typer.Argument(help="The task's key in every output.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: NAME.toml.")] = None,
    title: Annotated[str, typer.Option("--title", help="What tables and boards call it.")] = "",
    description: Annotated[str, typer.Option("--description", help="A sentence on what its items are.")] = "",
    citation: Annotated[str, typer.Option("--citation", help="What to cite.")] = "",
    metric: Annotated[str, typer.Option("--metric", "-m", help="The metric that ranks systems on it.")] = "jsd",
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Write a task file for your own votes. It then works wherever a task's name does."""
    from dnli_bench.data.task_files import new_task

    if gold.gold is None:
        raise UsageError("tasks new needs your votes: --gold FILE.")
    output = output or Path(f"{name}.toml")
    task = new_task(
        name,
        gold.gold,
        output,
        labels=gold.gold_labels,
        columns=",".join(gold.gold_columns or ()),
        dev=gold.gold_dev,
        drop_votes=gold.drop_vote or (),
        ordinal=gold.ordinal,
        title=title,
        description=description,
        citation=citation,
        metric=metric.casefold().replace("-", "_"),
        force=force,
    )
    note(f"Read {one_line(task.read or '')}")
    warn(task.warnings)
    if not task.full.inputs.fields:
        note(f"The task has no texts, so it can score predictions, but no model can run on it. {HOW_TO_NAME_TEXTS}")
    say(f"Wrote {output}. Give it to --task.")


@tasks.command(epilog=opt.example("tasks pin irony.toml"))
def pin(file: Annotated[Path, typer.Argument(metavar="TASK_FILE")]) -> None:
    """Accept a change to a task file's gold. Scores from before it do not compare with those after."""
    from dnli_bench.data.task_files import pin_again

    task, changed = pin_again(file)
    note(f"Read {one_line(task.read or '')}")
    warn(task.warnings)
    say(f"{file} now pins {' and '.join(map(str, changed))}." if changed else f"{file}: its gold has not changed.")
