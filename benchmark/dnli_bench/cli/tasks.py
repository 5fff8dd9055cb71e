"""`dnli-bench tasks`, and its commands `describe`, `fetch`, `export`, `new` and `pin`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dnli_bench.cli import options as opt
from dnli_bench.data.built_in import BENCHMARK, SPECS
from dnli_bench.data.multi_label import as_distributions, check_one_label
from dnli_bench.data.task import ANONYMOUS, HOW_TO_NAME_TEXTS, Split, Task
from dnli_bench.data.task_files import is_task_file, new_task, pin_again
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, write_file
from dnli_bench.io.messages import csv_table, note, print_json, print_table, say, warn
from dnli_bench.io.sources import PathLike, location, obtain
from dnli_bench.metrics.agreement import alpha_of, noise_on, plan_votes, why_no_noise
from dnli_bench.metrics.catalogue import METRICS, entropy, headline
from dnli_bench.predictions.systems import TaskLoader
from dnli_bench.predictions.writing import json_for

_MOST_LABELS_SHOWN = 12
_MOST_VOTES_PLANNED = 1000

tasks = typer.Typer(rich_markup_mode="markdown", add_completion=False)


def _built_in_tasks(data_dir: PathLike | None) -> dict[str, dict[str, Any]]:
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


def _described(task: Task, gold: Split, split: str, plan: list[int]) -> dict[str, Any]:
    """Return one task's part of `tasks describe --format json`. A figure that its gold cannot give is None."""
    votes = votes_per_item = None
    if (totals := gold.vote_totals) is not None:
        votes = round(totals.sum())
        votes_per_item = {"min": float(totals.min()), "mean": float(totals.mean()), "max": float(totals.max())}
    (alpha, alpha_level), has_labels = alpha_of(gold), gold.human.shape[1] > 1
    people = set(gold.votes.annotator.tolist()) - {ANONYMOUS} if gold.votes else ()
    if plan:
        check_one_label(task, "--votes")
    distributions = as_distributions(gold, gold.human)[0].human
    is_unanimous = (distributions.max(axis=1) == 1).reshape(-1, len(gold)).all(axis=0)
    found = {
        "split": split,
        "kind": task.kind,
        "items": len(gold),
        "train": len(task.train),
        "dev": task.dev_size,
        "test": len(task.full) - task.dev_size,
        "labels": list(task.labels),
        "shares": dict(zip(task.labels, gold.human.mean(axis=0).tolist(), strict=False)),
        "votes": votes,
        "votes_per_item": votes_per_item,
        "annotators": len(people) or None,
        "entropy": float(entropy(distributions).mean()) if has_labels else None,
        "unanimous": float(is_unanimous.mean()) if has_labels else None,
        "alpha": alpha,
        "alpha_level": alpha_level,
        "main_metric": task.main_metric,
        "vote_noise": noise_on(gold),
        "why_no_noise": why_no_noise(gold),
        "human": asdict(task.human_bound) if task.human_bound else None,
        "data": task.data,
        "read": task.read,
    }
    return found | {"plan": plan_votes(gold, plan)} if plan else found


def _votes(gold: Split, row: int) -> list[float]:
    """Return an item's count of votes for each label, or its shares if the gold has no counts."""
    total = 1 if gold.vote_totals is None else gold.vote_totals[row]
    return [int(votes) if votes.is_integer() else votes for votes in (gold.human[row] * total).round(9).tolist()]


def _exported_items(task: Task, split: str, with_annotators: bool) -> list[dict[str, Any]]:
    """Return a row for each item of a split, with its uid, its texts and any annotators. Only dev rows have votes."""
    gold, items = task.full, []
    votes = gold.votes if with_annotators and gold.names_annotators else None
    for row in task.rows(split):
        is_dev = row < task.dev_size
        item: dict[str, Any] = {"uid": gold.uids[row], "task": task.name, "split": "dev" if is_dev else "test"}
        item |= zip(gold.inputs.fields, gold.texts[row], strict=True)
        if gold.is_multi_label:
            item["multi_label"] = True
        if votes:
            item["annotators"] = [votes.annotators[who] for who in votes.take(np.array([row])).annotator]
        if is_dev:
            # The key is not "probs" or "counts", so that a script which adds its prediction to each row cannot pass
            # the gold along as one.
            item["human_votes"] = dict(zip(task.labels, _votes(gold, row), strict=True))
        items.append(item)
    return items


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
    found = _built_in_tasks(data_dir)
    if format == "json":
        print_json({"format": 1, "tasks": found})
    elif format == "csv":
        keys = ["dev", "test", "metric", "on_disk"]
        rows = [[name, " ".join(task["labels"]), *(task[key] for key in keys)] for name, task in found.items()]
        say(csv_table(["task", "labels", *keys], rows), end="")
    else:
        cells = []
        for name, task in found.items():
            sizes, on_disk = [f"{task['dev']:,}", f"{task['test']:,}"], "yes" if task["on_disk"] else "no"
            cells.append([name, ", ".join(task["labels"]), *sizes, task["metric"], on_disk])
        print_table(
            ["Task", "Labels, in order", "Dev", "Test", "Metric", "On disk"], cells, markdown=format == "markdown"
        )


def _print_plan(found: dict[str, Any], markdown: bool) -> None:
    """Print what each number of votes an item would buy."""
    keys = [key for key in headline(found["main_metric"]) if key in found["vote_noise"]]
    header = ["Votes an item", *(f"Vote noise, {METRICS[key].title}" for key in keys), "Majority is the true one"]
    rows = [
        [str(size), *(f"{each['vote_noise'][key]:.3f}" for key in keys), f"{each['true_majority']:.0%}"]
        for size, each in found["plan"].items()
    ]
    say()
    print_table(header, rows, markdown=markdown)


def _description_lines(found: dict[str, Any]) -> dict[str, str]:
    """Return the description of one task as text, by the heading of each line."""

    def figure(value: float | None, digits: int = 4) -> str:
        return "-" if value is None else f"{value:,.{digits}f}"

    def bound(figures: dict[str, Any] | None) -> str:
        keys = [key for key in headline(found["main_metric"]) if key in (figures or ())]
        return ", ".join(f"{METRICS[key].title} {figures[key]:.3f}" for key in keys) if figures else "-"

    each = found["votes_per_item"]
    split = f"({found['dev']:,} dev, {found['test']:,} test)" if found["split"] == "full" else found["split"]
    shares = [f"{label} ({share:.0%})" for label, share in found["shares"].items()]
    labels = ", ".join(shares[:_MOST_LABELS_SHOWN])
    if len(shares) > _MOST_LABELS_SHOWN:
        labels += f" and {len(shares) - _MOST_LABELS_SHOWN:,} more"
    if found["train"] and found["split"] != "train":
        split += f", beside {found['train']:,} to train on"
    if found["kind"] == "multi_label":
        labels += "; a vote may name several, so entropy, alpha and noise are means over labels"
    return {
        "Items": f"{found['items']:,} {split}",
        "Labels": labels,
        "Votes": figure(found["votes"], 0),
        "Annotators": figure(found["annotators"], 0),
        "Votes an item": " to ".join(dict.fromkeys(f"{each[end]:g}" for end in ("min", "max"))) if each else "-",
        "Unanimous items": "-" if found["unanimous"] is None else f"{found['unanimous']:.0%}",
        "Mean entropy (nats)": figure(found["entropy"]),
        f"Krippendorff's alpha ({found['alpha_level']})": figure(found["alpha"]),
        "Vote noise": found["why_no_noise"] or bound(found["vote_noise"]),
        "Human, as published": bound(found["human"]),
    }


@tasks.command(epilog=opt.example("tasks describe chaosnli-m", "tasks describe --gold votes.csv"))
@opt.with_groups
def describe(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(metavar="[TASK]...", help="Default: all.")] = None,
    split: opt.SplitOption = opt.SplitName.full,
    votes: Annotated[
        str, typer.Option("--votes", metavar="3,5,10", help="Say what these numbers of votes an item would buy.")
    ] = "",
    format: Annotated[opt.FormatName, typer.Option("--format")] = opt.FormatName.table,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Show a task's items and votes, how far people agree, and the best score that its votes allow."""
    sizes = [size.strip() for size in votes.split(",")] if votes else []
    if not all(size.isdecimal() and 1 <= int(size) <= _MOST_VOTES_PLANNED for size in sizes):
        raise UsageError(f"--votes takes numbers of votes from 1 to {_MOST_VOTES_PLANNED:,}, such as 3,5,10,20.")
    gold = replace(gold, data_dir=gold.data_dir or context.obj)
    chosen = gold.load(names or (None if gold.gold else ["all"]), scores=False)
    loaded, found, plan = [chosen.task(name) for name in chosen.asked], {}, sorted(set(map(int, sizes)))
    for task in loaded:
        if len(rows := task.rows(split.value)):
            found[task.name] = _described(task, task.full.take(rows), split.value, plan)
        elif not len(task.full) and split == "full":
            found[task.name] = _described(task, task.train, "train", plan)
    if not found:
        raise UsageError(f"{', '.join(chosen.asked)} has no {split.value} split.")
    warnings = [warning for task in loaded for warning in task.warnings]
    if format == "json":
        print_json({"format": 1, "tasks": found, "warnings": warnings})
    elif format == "csv":
        keys, noise = ["split", "items", "votes", "entropy", "unanimous", "alpha"], ["jsd", "kl", "accuracy"]
        cells = [
            [name, *map(each.get, keys), *map((each["vote_noise"] or {}).get, noise)] for name, each in found.items()
        ]
        say(csv_table(["task", *keys, *(f"vote_noise_{key}" for key in noise)], cells), end="")
    else:
        for index, (name, each) in enumerate(found.items()):
            if index:
                say()
            print_table(["Task", name], list(_description_lines(each).items()), markdown=format == "markdown")
            if each.get("plan"):
                _print_plan(each, format == "markdown")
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
    annotators: Annotated[
        bool, typer.Option("--annotators/--no-annotators", help="List who voted on each item, if the gold says.")
    ] = True,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Write the texts for your model, with the votes of dev items only.

    Never show a uid to a model: the last letter of an SNLI or MNLI uid is the label that its writer intended.
    """
    chosen = replace(gold, data_dir=gold.data_dir or context.obj).load(names)
    if not chosen.asked:
        raise UsageError(f"Name a task to export: {', '.join(BENCHMARK)}, or all.")
    items = [item for name in chosen.asked for item in _exported_items(chosen.task(name), split.value, annotators)]
    if not items:
        raise UsageError(f"{', '.join(chosen.asked)} has no {split.value} split.")
    if output is None or str(output) == "-":
        say("".join(json_for(Path("-"), items)), end="")
    else:
        check_writable(output, chosen.files)
        write_file(output, "".join(json_for(output, items)))
        note(
            f"Wrote {len(items):,} items to {output}. Keep the uids away from the model: they can give the label away."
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
    metric: Annotated[
        str, typer.Option("--metric", "-m", help="What ranks systems. Default: kl with under 20 votes, else jsd.")
    ] = "",
    force: Annotated[bool, typer.Option("--force", help="Replace a file that exists.")] = False,
    *,
    gold: opt.GoldOptions,
) -> None:
    """Write a task file for your own votes. It then works wherever a task's name does."""
    if gold.gold is None:
        raise UsageError("tasks new needs your votes: --gold FILE.")
    output = output or Path(f"{name}.toml")
    task = new_task(
        name,
        gold.gold,
        output,
        title=title,
        description=description,
        citation=citation,
        metric=metric.casefold().replace("-", "_"),
        force=force,
        **gold.arguments,
    )
    warn(opt.say_what_was_read(task).warnings)
    if not task.full.inputs.fields:
        note(f"The task has no texts, so it can score predictions, but no model can run on it. {HOW_TO_NAME_TEXTS}")
    say(f"Wrote {output}. Give it to --task.")


@tasks.command(epilog=opt.example("tasks pin irony.toml"))
def pin(file: Annotated[Path, typer.Argument(metavar="TASK_FILE")]) -> None:
    """Accept a change to a task file or its gold. Scores from before it do not compare with those after."""
    task, has_changed = pin_again(file)
    warn(opt.say_what_was_read(task).warnings)
    say(f"{file} now pins its gold as it is read above." if has_changed else f"{file}: nothing has changed.")
