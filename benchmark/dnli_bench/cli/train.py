"""`dnli-bench train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import dnli_baselines
from dnli_baselines.from_votes import Trained, method_for
from dnli_bench.cli import options as opt
from dnli_bench.cli.predict import ItemFormat
from dnli_bench.data.labels import as_numbers
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import note, one_line, print_json, print_table, say, warn
from dnli_bench.metrics.catalogue import METRICS, headline
from dnli_bench.scoring.scores import noise_by_metric

EXAMPLES = {
    "train": [
        "train --gold votes.csv --make-splits 70,15,15 -o model",
        "train --gold test.json --gold-dev dev.json --gold-train train.json --ordinal -o model",
        "train --task sarcasm.toml --per-annotator --about annotators.csv -o model",
    ]
}


def _print_result(result: Trained) -> None:
    """Print the test score beside that of `prior` and the vote noise, and say whether the model is the better."""
    [model], [prior] = result.score.tasks.values(), result.prior.tasks.values()
    noise, rows = noise_by_metric(model.vote_noise) if model.vote_noise else {}, []
    for key in (key for key in headline(result.metric) if key in model.metrics):
        change = result.differences[key]
        low, high = change.ci or (0.0, 0.0)
        figures = [str(model.metrics[key]), f"{prior.metrics[key].value:.4f}"]
        figures += [f"{change.difference:+.4f} [{low:+.4f}, {high:+.4f}]", f"{noise[key]:.3f}" if key in noise else "-"]
        rows.append([METRICS[key].heading, *figures])
    print_table([f"Test, n = {model.n:,}", "Model [95% interval]", "prior", "Difference", "Vote noise"], rows)
    say(f"\n{result.verdict}")


def _as_json(result: Trained) -> dict[str, object]:
    differences = {key: {"difference": row.difference, "ci": row.ci} for key, row in result.differences.items()}
    return {
        "format": 1,
        "metric": result.metric,
        "chosen": result.chosen,
        "on_dev": result.on_dev,
        "beats_prior": result.beats_prior,
        "score": result.score.to_dict(),
        "prior": result.prior.to_dict(),
        "differences": differences,
        "from_crowd": result.from_crowd and {"difference": result.from_crowd.difference, "ci": result.from_crowd.ci},
        "warnings": result.warnings,
    }


@opt.with_groups
def train(
    context: typer.Context,
    *,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The folder for the predictor.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", help="The encoder to start from, by name or folder. Default: the recipe's.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option("--recipe", help="A recipe's name or file. Default: encoder, or pairs.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option("--metric", "-m", help="What to choose by on dev. Default: the main metric.")
    ] = None,
    per_annotator: Annotated[
        bool, typer.Option("--per-annotator", help="Also learn how each annotator differs from the crowd.")
    ] = False,
    about: Annotated[
        Path | None, typer.Option("--about", metavar="FILE", help="A table with a row for each annotator.")
    ] = None,
    seed: Annotated[int, typer.Option("--seed", min=0, help="For fine-tuning.")] = 0,
    device: Annotated[str, typer.Option("--device", help="auto, cpu, cuda or mps.")] = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, with its time.")] = False,
    format: Annotated[ItemFormat, typer.Option("--format", help="JSON holds every metric.")] = ItemFormat.table,
    task: opt.Tasks = None,
    gold: opt.GoldOptions,
) -> None:
    """Train a predictor on your votes, and score it beside a baseline that reads no text."""
    if output is None and not dry_run:
        raise UsageError("Name the folder for the predictor, as in -o model.")
    chosen = gold.load(task, scores=False)
    if len(chosen.asked) != 1:
        raise UsageError("train takes one task. Give your votes with --gold FILE, or a task file with --task.")
    found = chosen.task(chosen.asked[0])
    if found.kind == "categorical" and len(found.labels) > 2 and as_numbers(found.labels):
        note("The labels are numbers. If they are a scale, --ordinal lets the model learn their order.")
    options: dict[str, Any] = {"model": model, "recipe": recipe, "metric": metric, "seed": seed, "device": device}
    options |= {"per_annotator": per_annotator, "about": about}
    if dry_run:
        method, found = method_for(found, **options)
        say(method.plan(found))
        return
    result = dnli_baselines.train(found, output, **options, command=context.obj)
    on_dev = ", ".join(f"{name} {value:.4f}" for name, value in result.on_dev.items())
    note(f"{METRICS[result.metric].title} on dev: {on_dev}. Kept: {result.chosen}.")
    note(f"Saved the predictor. Try it: dnli-bench predict --predictor {one_line(str(output))} …")
    if per_annotator:
        note("It holds data about your annotators: their ids, and how each tends to vote. Share it with care.")
    if format == "json":
        print_json(_as_json(result))
    else:
        _print_result(result)
    warn(result.warnings)
