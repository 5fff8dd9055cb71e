"""`dnli-bench baseline`, and the commands that print its recipes and prompts."""

from dataclasses import fields, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dnli_bench.cli import options as opt
from dnli_bench.cli.output import print_json, require_extra, say
from dnli_bench.cli.run_notes import report_run, summarise_seeds
from dnli_bench.cli.score import print_score
from dnli_bench.errors import UsageError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import open_submission, parts_of
from dnli_bench.scoring import score_submission

if TYPE_CHECKING:
    from dnli_baselines.options import Options

EXAMPLES = {
    "baseline": [
        "baseline mc_dropout",
        "baseline softmax --task all --model FacebookAI/roberta-large-mnli",
        "baseline recalibration --from run.jsonl",
        "baseline recalibration --task chaosnli-m --save my-predictor",
        "baseline llm --model llama3.2 --endpoint http://localhost:11434/v1",
    ],
    "recipe": ["recipe cpu > mine.toml"],
    "prompt": ["prompt nli > mine.toml"],
}


class Objective(StrEnum):
    kl = "kl"
    jsd = "jsd"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


class Readout(StrEnum):
    logprobs = "logprobs"
    sample = "sample"
    stated = "stated"


class Split(StrEnum):
    test = "test"
    dev = "dev"


def _option(panel: str, flag: str, help: str, **more: Any) -> Any:
    return typer.Option(flag, help=help, rich_help_panel=panel, **more)


_MODELS, _FIT, _TRAIN, _LLM, _ENGINE = "Models", "Fitting on dev", "Training", "Language models", "Engine"


def _require_extras(options: "Options") -> None:
    from dnli_baselines.methods import METHODS

    method, what = METHODS[options.method], f"baseline {options.method}"
    only_servers = options.endpoint and set(options.model) == set(options.language_models) and options.model
    if options.endpoint:
        require_extra("llm", f"{what} --endpoint")
    if "model" in method.options and not options.saved and (method.always_trains(options) or not only_servers):
        require_extra("baselines", what)
    elif method.uses_votes(options):
        require_extra("analysis", what)


@opt.with_groups
def baseline(
    context: typer.Context,
    method: Annotated[
        str,
        typer.Argument(help="chance, softmax, mc_dropout, deep_ensemble, recalibration, distillation, stacked or llm."),
    ],
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: METHOD.jsonl.")] = None,
    format: opt.Format = opt.FormatName.table,
    task: opt.Tasks = None,
    split: Annotated[Split, _option("Gold", "--split", "dev predicts and scores the dev items alone.")] = Split.test,
    gold: opt.GoldOptions,
    save: Annotated[
        str | None, typer.Option("--save", metavar="DIR", help="Keep the fitted model, for `predict`.")
    ] = None,
    model: Annotated[
        list[str] | None, _option(_MODELS, "--model", "A hub name, NAME@REVISION or a folder; `llm:NAME` is prompted.")
    ] = None,
    saved: Annotated[
        list[str] | None, _option(_MODELS, "--from", "Saved predictions or an entry, in place of a model.")
    ] = None,
    teacher: Annotated[
        list[str] | None, _option(_MODELS, "--teacher", "For distillation; several are stacked.")
    ] = None,
    recipe: Annotated[str, _option(_MODELS, "--recipe", "A name that `recipe` takes, or a TOML file.")] = "cpu",
    seed: Annotated[int, _option(_MODELS, "--seed", "For dropout and training.", min=0, max=2**31)] = 0,
    passes: Annotated[int | None, _option(_MODELS, "--passes", "MC dropout's k. Default: 10.", min=1)] = None,
    dropout: Annotated[
        float | None, _option(_MODELS, "--dropout", "One rate for all. Default: the checkpoint's.")
    ] = None,
    tune_rate: Annotated[bool, _option(_FIT, "--tune-rate", "Choose the dropout rate on dev.")] = False,
    objective: Annotated[Objective | None, _option(_FIT, "--objective", "Default: kl; for a stack, jsd.")] = None,
    dev_size: Annotated[
        int | None, _option(_FIT, "--dev-size", "Use the first N dev items, or N rows of --fit-on.", min=1)
    ] = None,
    hard_labels: Annotated[bool, _option(_FIT, "--hard-labels", "Use majority labels, not votes.")] = False,
    calibrate_on: Annotated[
        str | None, _option(_FIT, "--calibrate-on", "Lends its dev items to tasks with none.")
    ] = None,
    fit_on: Annotated[
        list[str] | None, _option(_FIT, "--fit-on", "A labelled file to re-calibrate on, in place of dev votes.")
    ] = None,
    shared_fit: Annotated[bool, _option(_FIT, "--shared-fit", "One fit for tasks with the same labels.")] = False,
    oracle: Annotated[bool, _option(_FIT, "--oracle", "Fit on the test votes. Open track only.")] = False,
    train: Annotated[list[str] | None, _option(_TRAIN, "--train", "A local file, in place of the hub's data.")] = None,
    select: Annotated[
        list[str] | None, _option(_TRAIN, "--select", "A file on which to choose the checkpoint.")
    ] = None,
    label_code: Annotated[list[str] | None, _option(_TRAIN, "--label-code", "`[FILE:]0=e,1=n,2=c`")] = None,
    seeds: Annotated[int | None, _option(_TRAIN, "--seeds", "Fine-tunings: softmax runs, or members.", min=1)] = None,
    allow_leak: Annotated[bool, _option(_TRAIN, "--allow-leak", "Train on test items. Open track only.")] = False,
    save_model: Annotated[
        str | None, _option(_TRAIN, "--save-model", "Copy the bare trained weights to this folder.")
    ] = None,
    dry_run: Annotated[bool, _option(_TRAIN, "--dry-run", "Print the plan, with its time or its tokens.")] = False,
    endpoint: Annotated[
        str | None, _option(_LLM, "--endpoint", "An OpenAI-compatible server. Key: OPENAI_API_KEY.", metavar="URL")
    ] = None,
    readout: Annotated[
        Readout, _option(_LLM, "--readout", "First-token probabilities, counted samples, or stated percentages.")
    ] = Readout.logprobs,
    orders: Annotated[
        int | None, _option(_LLM, "--orders", "Orders of the options. Default: all, at most 6.", min=1)
    ] = None,
    prompt: Annotated[
        list[str] | None, _option(_LLM, "--prompt", "A file, or a name from `dnli-bench prompt`.")
    ] = None,
    samples: Annotated[int | None, _option(_LLM, "--samples", "Replies for each order. Default: 10.", min=1)] = None,
    max_tokens: Annotated[
        int | None, _option(_LLM, "--max-tokens", "For each reply; raise it for a model that thinks.", min=1)
    ] = None,
    concurrency: Annotated[int | None, _option(_LLM, "--concurrency", "Requests at once. Default: 4.", min=1)] = None,
    device: Annotated[str, _option(_ENGINE, "--device", "auto, cpu, cuda, cuda:N or mps.")] = "auto",
    dtype: Annotated[Precision, _option(_ENGINE, "--dtype", "For prediction.")] = Precision.float32,
    batch_tokens: Annotated[int | None, _option(_ENGINE, "--batch-tokens", "Default: 1024; GPU 16384.", min=1)] = None,
    max_length: Annotated[
        int | None, _option(_ENGINE, "--max-length", "Cut inputs to this many tokens.", min=8)
    ] = None,
    no_fast: Annotated[bool, _option(_ENGINE, "--no-fast", "Use the network's own forward pass.")] = False,
    no_cache: Annotated[
        bool, _option(_ENGINE, "--no-cache", "Neither read nor keep logits, models and replies.")
    ] = False,
    reading: opt.PredictionOptions,
) -> None:
    """Run a reference method, write its predictions and their meta file, and score them."""
    from dnli_baselines.engine.settings import EngineSettings
    from dnli_baselines.options import Options
    from dnli_baselines.run import checked, execute, prepare

    # Most flags are the field of their name. --columns is about the files of --from, or else those of --train.
    names = {field.name for field in fields(Options)}
    flags = {name: value for name, value in context.params.items() if name in names and value is not None}
    flags = {name: tuple(value) if isinstance(value, list) else value for name, value in flags.items()}
    flags["method"] = method.casefold().replace("-", "_").replace("re_cal", "recal")
    flags["engine"] = EngineSettings(device, dtype.value, batch_tokens, max_length, not no_fast, not no_cache)
    if saved:
        flags |= {"reading": reading.parsed(part for run in saved for part in parts_of(run)), "columns": ()}
    else:
        flags["reading"] = replace(reading, columns=None, invalid=None, smooth=None).parsed()
    options = checked(Options(**flags))
    _require_extras(options)
    output = output or Path(f"{options.method}.jsonl")
    if str(output) == "-":
        raise UsageError("-o needs a file name: a meta file is written beside it.")
    chosen = gold.load(task, trains=bool(train or fit_on))
    run = prepare(options, chosen)
    if dry_run:
        from dnli_baselines.planning import describe_plan

        say(describe_plan(run))
        return
    scores, scored_on = [], replace(chosen, asked=[each.name for each in run.tasks])
    partial = ReadOptions(allow_partial=reading.allow_partial)
    for written in execute(run, output, context.obj, gold.files):
        report_run(written.meta, written.path, options.split)
        scores.append(score_submission(open_submission(written.path, scored_on, options.split, partial)))
        if format != "json" or len(run.seeds) == 1:
            print_score(scores[-1], format)
    if len(scores) > 1:
        if format == "json":
            print_json({"format": 1, "runs": [score.to_dict() for score in scores]})
        summarise_seeds(scores)


def _print_built_in(files: dict[str, Path], name: str, what: str) -> None:
    if name not in files:
        raise UsageError(f"Choose a {what}: {', '.join(files)}.")
    say(files[name].read_text(encoding="utf-8").rstrip())


def recipe(name: Annotated[str, typer.Argument(help="cpu, encoder, large, large-alpha or paper.")]) -> None:
    """Print a built-in recipe, to copy and edit."""
    from dnli_baselines.recipes.recipe import BUILT_IN

    _print_built_in(BUILT_IN, name, "recipe")


def prompt(name: Annotated[str, typer.Argument(help="nli, nli-words, alpha, pair or text.")]) -> None:
    """Print a built-in prompt for language models, to copy and edit."""
    from dnli_baselines.language.prompt import BUILT_IN

    _print_built_in(BUILT_IN, name, "prompt")
