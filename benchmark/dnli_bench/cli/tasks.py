"""`dnli-bench tasks`, and its commands `describe`, `fetch`, `export`, `new` and `pin`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, print_table, say, warn
from dnli_bench.description import describe as describe_task
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable, write_file
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.progress import note
from dnli_bench.tasks.catalogue import BENCHMARK, SPECS, is_task_file
from dnli_bench.tasks.downloads import location, obtain
from dnli_bench.tasks.task import Task
from dnli_bench.text import csv_table, one_line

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
    header = ["task", "labels", "dev", "test", "metric", "on_disk"]
    rows: list[list[Any]] = [
        [name, s.labels, s.dev_size, s.test_size, s.main_metric, all(location(f, data_dir).is_file() for f in s.files)]
        for name, s in BENCHMARK.items()
    ]
    if format == "json":
        print_json({"format": 1, "tasks": {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}})
    elif format == "csv":
        print(csv_table(header, [[r[0], " ".join(r[1]), *r[2:5], str(r[5]).lower()] for r in rows]), end="")
    else:
        cells = [[r[0], ", ".join(r[1]), f"{r[2]:,}", f"{r[3]:,}", r[4], "yes" if r[5] else "no"] for r in rows]
        print_table(
            ["Task", "Labels, in order", "Dev", "Test", "Metric", "On disk"], cells, markdown=format == "markdown"
        )


def _described(found: dict[str, Any]) -> dict[str, str]:
    def figure(value: float | None, digits: int = 4) -> str:
        return "-" if value is None else f"{value:,.{digits}f}"

    def bound(figures: dict[str, float] | None) -> str:
        return " / ".join(f"{figures[key]:.3f}" for key in ("jsd", "kl", "accuracy")) if figures else "-"

    each = found["votes_per_item"]
    shares = [f"{label} ({share:.0%})" for label, share in found["shares"].items()]
    return {
        "Items": f"{found['items']:,} ({found['dev']:,} dev, {found['test']:,} test)"
        if found["split"] == "full"
        else f"{found['items']:,} {found['split']}",
        "Labels": ", ".join(shares[:12]) + (f" and {len(shares) - 12:,} more" if len(shares) > 12 else ""),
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
            print_table(["Task", name], list(_described(each).items()), markdown=format == "markdown")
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


def _exported(task: Task, split: str) -> list[str]:
    gold, lines = task.full, []
    for row in task.rows(split):
        item: dict[str, Any] = {
            "uid": gold.uids[row],
            "task": task.name,
            "split": "dev" if row < task.dev_size else "test",
        }
        item |= zip(gold.inputs.fields, gold.texts[row], strict=True)
        if row < task.dev_size:
            total = 1 if gold.vote_totals is None else gold.vote_totals[row]
            votes = [int(n) if n.is_integer() else n for n in (gold.human[row] * total).round(9).tolist()]
            # Not "probs" or "counts": a script that adds its prediction to each row must not pass the gold along as
            # one.
            item["human_votes"] = dict(zip(task.labels, votes, strict=True))
        lines.append(json.dumps(item) + "\n")
    return lines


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
    lines = [line for name in chosen.asked for line in _exported(chosen.task(name), split.value)]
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
    from dnli_bench.tasks.task_writing import new_task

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
    say(f"Wrote {output}. Give it to --task.")


@tasks.command(epilog=opt.example("tasks pin irony.toml"))
def pin(file: Annotated[Path, typer.Argument(metavar="TASK_FILE")]) -> None:
    """Accept a change to a task file's gold. Scores from before it do not compare with those after."""
    from dnli_bench.tasks.task_writing import pin_again

    task, changed = pin_again(file)
    note(f"Read {one_line(task.read or '')}")
    warn(task.warnings)
    say(f"{file} now pins {' and '.join(map(str, changed))}." if changed else f"{file}: its gold has not changed.")
