"""`dnli-bench baseline` and `dnli-bench recipe`."""

import statistics
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, require_extra, say, warn
from dnli_bench.cli.score import print_score
from dnli_bench.errors import UsageError
from dnli_bench.files import check_writable
from dnli_bench.predictions.reading import Reading
from dnli_bench.predictions.submission import open_submission
from dnli_bench.progress import note
from dnli_bench.scoring import Score, score_submission

EXAMPLES = {
    "baseline": [
        "baseline mc_dropout",
        "baseline softmax --task all --model FacebookAI/roberta-large-mnli",
        "baseline recalibration --from run.jsonl",
    ],
    "recipe": ["recipe cpu > mine.toml"],
}


class Objective(StrEnum):
    kl = "kl"
    jsd = "jsd"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


def _option(panel: str, flag: str, help: str, **more: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel=panel, **more)


_MODELS, _FIT, _TRAIN, _ENGINE = "Models", "Fitting on dev", "Training", "Engine"


def _report(meta: dict[str, Any], path: Path) -> None:
    note(f"Wrote {path} and its meta file. Track: {meta['track']}.")
    for name, task in meta["tasks"].items():
        for key in ("temperature", "dropout", "cross_validated"):
            if key in task["fitted"]:
                note(f"{name}: {key.replace('_', '-')} {task['fitted'][key]:.6g}")
    if any(model.get("zero_shot_on_alpha") for model in meta["models"]):
        note("αNLI is zero-shot here: an NLI checkpoint's entailment minus contradiction logit.")
    warn(meta["warnings"])


def _summarise_seeds(scores: list[Score]) -> None:
    for name in scores[0].tasks:
        if "jsd" in scores[0].tasks[name].metrics:
            values = [score.tasks[name].metrics["jsd"].value or 0.0 for score in scores]
            mean, sd = statistics.mean(values), statistics.stdev(values)
            note(f"{name}: JSD {mean:.4f} ± {sd:.4f} over {len(values)} seeds; best {min(values):.4f}")


def baseline(
    context: typer.Context,
    method: Annotated[
        str, typer.Argument(help="chance, softmax, mc_dropout, deep_ensemble, recalibration, distillation or stacked.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: METHOD.jsonl.")] = None,
    format: opt.Format = opt.FormatName.table,
    task: opt.Tasks = None,
    gold: opt.GoldFile = None,
    gold_labels: opt.GoldLabels = None,
    data_dir: opt.DataDir = None,
    model: Annotated[list[str] | None, _option(_MODELS, "--model", "A hub name, NAME@REVISION, or a folder.")] = None,
    saved: Annotated[list[str] | None, _option(_MODELS, "--from", "Saved predictions, in place of a model.")] = None,
    teacher: Annotated[
        list[str] | None, _option(_MODELS, "--teacher", "For distillation; several are stacked.")
    ] = None,
    recipe: Annotated[str, _option(_MODELS, "--recipe", "cpu, paper, or a TOML file.")] = "cpu",
    seed: Annotated[int, _option(_MODELS, "--seed", "For dropout and training.", min=0, max=2**31)] = 0,
    passes: Annotated[int | None, _option(_MODELS, "--passes", "MC dropout's k. Default: 10.", min=1)] = None,
    dropout: Annotated[
        float | None, _option(_MODELS, "--dropout", "One rate for all. Default: the checkpoint's.")
    ] = None,
    tune_rate: Annotated[bool, _option(_FIT, "--tune-rate", "Choose the dropout rate on dev.")] = False,
    objective: Annotated[Objective | None, _option(_FIT, "--objective", "Default: kl; for a stack, jsd.")] = None,
    dev_size: Annotated[int | None, _option(_FIT, "--dev-size", "Use only the first N dev items.", min=1)] = None,
    hard_labels: Annotated[bool, _option(_FIT, "--hard-labels", "Use majority labels, not votes.")] = False,
    calibrate_on: Annotated[
        str | None, _option(_FIT, "--calibrate-on", "Lends its dev items to tasks with none.")
    ] = None,
    shared_fit: Annotated[bool, _option(_FIT, "--shared-fit", "One fit for tasks with the same labels.")] = False,
    oracle: Annotated[bool, _option(_FIT, "--oracle", "Fit on the test votes. Open track only.")] = False,
    train: Annotated[list[str] | None, _option(_TRAIN, "--train", "A local file, in place of the hub's data.")] = None,
    select: Annotated[
        list[str] | None, _option(_TRAIN, "--select", "A file on which to choose the checkpoint.")
    ] = None,
    columns: Annotated[
        list[str] | None, _option(_TRAIN, "--columns", "`[FILE:]premise=a,hypothesis=b,label=c`")
    ] = None,
    label_code: Annotated[list[str] | None, _option(_TRAIN, "--label-code", "`[FILE:]0=e,1=n,2=c`")] = None,
    seeds: Annotated[int | None, _option(_TRAIN, "--seeds", "Fine-tunings: softmax runs, or members.", min=1)] = None,
    allow_leak: Annotated[bool, _option(_TRAIN, "--allow-leak", "Train on test items. Open track only.")] = False,
    save_model: Annotated[str | None, _option(_TRAIN, "--save-model", "Copy the trained model to this folder.")] = None,
    dry_run: Annotated[bool, _option(_TRAIN, "--dry-run", "Print the plan and a measured time estimate.")] = False,
    device: Annotated[str, _option(_ENGINE, "--device", "auto, cpu, cuda, cuda:N or mps.")] = "auto",
    dtype: Annotated[Precision, _option(_ENGINE, "--dtype", "For prediction.")] = Precision.float32,
    batch_tokens: Annotated[int | None, _option(_ENGINE, "--batch-tokens", "Default: 1024; GPU 16384.", min=1)] = None,
    max_length: Annotated[
        int | None, _option(_ENGINE, "--max-length", "Cut inputs to this many tokens.", min=8)
    ] = None,
    no_fast: Annotated[bool, _option(_ENGINE, "--no-fast", "Use the network's own forward pass.")] = False,
    no_cache: Annotated[bool, _option(_ENGINE, "--no-cache", "Neither read nor keep logits and models.")] = False,
    label_order: opt.LabelOrder = None,
    system: opt.SystemName = None,
    allow_partial: opt.AllowPartial = False,
) -> None:
    """Run a reference method, write its predictions and their meta file, and score them."""
    from dnli_baselines.engine.settings import EngineSettings
    from dnli_baselines.runs.request import Request
    from dnli_baselines.runs.running import prepare, run

    request = Request(
        method.casefold().replace("-", "_").replace("re_cal", "recal"),
        EngineSettings(device, dtype.value, batch_tokens, max_length, not no_fast, not no_cache),
        Reading(label_order, system, allow_partial),
        model=tuple(model or ()),
        saved=tuple(saved or ()),
        teacher=tuple(teacher or ()),
        recipe=recipe,
        seed=seed,
        seeds=seeds,
        passes=passes,
        dropout=dropout,
        tune_rate=tune_rate,
        objective=objective and objective.value,
        dev_size=dev_size,
        hard_labels=hard_labels,
        calibrate_on=calibrate_on,
        shared_fit=shared_fit,
        oracle=oracle,
        train=tuple(train or ()),
        select=tuple(select or ()),
        columns=tuple(columns or ()),
        label_code=tuple(label_code or ()),
        allow_leak=allow_leak,
        save_model=save_model,
        dry_run=dry_run,
    )
    if request.method != "chance" and not (saved and request.method == "deep_ensemble"):
        require_extra("analysis" if saved else "baselines", f"baseline {request.method}")
    output = output or Path(f"{request.method}.jsonl")
    if str(output) == "-":
        raise UsageError("-o needs a file name: a meta file is written beside it.")
    check_writable(output, [gold] if gold else [])
    chosen = opt.choose_gold(task, gold, gold_labels, data_dir)
    prepared = prepare(request, chosen)
    if dry_run:
        from dnli_baselines.runs.planning import describe_plan

        say(describe_plan(prepared))
        return
    scores, scored_on = [], replace(chosen, asked=[each.name for each in prepared.tasks])
    for written in run(prepared, output, context.obj):
        _report(written.meta, written.path)
        scores.append(
            score_submission(open_submission(written.path, scored_on, "test", Reading(allow_partial=allow_partial)))
        )
        if format != "json" or not (request.method == "softmax" and (seeds or 1) > 1):
            print_score(scores[-1], format)
    if len(scores) > 1:
        if format == "json":
            print_json({"format": 1, "runs": [score.to_dict() for score in scores]})
        _summarise_seeds(scores)


def recipe(name: Annotated[str, typer.Argument(help="cpu or paper.")]) -> None:
    """Print a built-in recipe, to copy and edit."""
    from dnli_baselines.recipes.recipe import BUILT_IN

    if name not in BUILT_IN:
        raise UsageError(f"Choose a recipe: {' or '.join(BUILT_IN)}.")
    say(BUILT_IN[name].read_text(encoding="utf-8").rstrip())
