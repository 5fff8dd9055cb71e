"""`dnli-bench baseline`, and the commands that print its recipes and prompts."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from dnli_baselines.flags import refuse
from dnli_baselines.members import run_files, saved_runs
from dnli_baselines.methods.method import Method, members_of, with_seed_added
from dnli_baselines.models.saving import check_predictor_folder
from dnli_baselines.predictor import RunWarning
from dnli_bench.cli import options as opt
from dnli_bench.cli.method_flags import METHODS, method_from, method_named, takes_saved_runs, with_method_flags
from dnli_bench.cli.output import print_json, say, warn
from dnli_bench.cli.run_notes import report_run
from dnli_bench.cli.score import print_score
from dnli_bench.errors import UsageError
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.submission import TaskLoader, open_submission, parts_of
from dnli_bench.predictions.systems import name_of
from dnli_bench.predictions.writing import check_output
from dnli_bench.progress import is_main_process, note
from dnli_bench.repeated_runs import dependence_warnings, summaries
from dnli_bench.scoring import score_submission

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


class Split(StrEnum):
    test = "test"
    dev = "dev"


def _files_of(arguments: Sequence[str]) -> list[str]:
    """Return every file that the arguments of --from name."""
    return [part for argument in arguments for run in run_files(argument) for part in parts_of(run)]


def _saved_runs(
    method: type[Method], arguments: Sequence[str], gold: TaskLoader, reading: opt.PredictionOptions
) -> list[Predictions]:
    """Read the runs of --from, and refuse the flags that describe them if there are none."""
    if not arguments:
        if reading.label_order or reading.system or reading.allow_partial:
            raise UsageError("--label-order, --system and --allow-partial describe the files of --from.")
        return []
    if not takes_saved_runs(method):
        refuse(["--from"], f"with {method.name}")
    return saved_runs(arguments, gold, reading.parsed(_files_of(arguments)))


def _by_seed(method: Method, runs: int) -> dict[str, Method]:
    """Return the method once for each run of --runs, by the tag of its output, with seeds that count up."""
    if (first := getattr(method, "seed", None)) is None:
        raise UsageError(f"--runs cannot be used with {method.name}, which has no seed.")
    return {f"seed{first + offset}": with_seed_added(method, offset) for offset in range(runs)}


def _by_member(method: Method) -> dict[str, Method]:
    """Return the method once for each of its inputs, by the tag of its output, as --each asks.

    The tag is the name of the input's file or, where those names would collide, its place.
    """
    if not takes_saved_runs(type(method)) or method.name == "deep_ensemble":
        refuse(["--each"], f"with {method.name}")
    [(field, members)] = members_of(method).items()
    if not members:
        refuse(["--each"], "without --from or --model")
    names = [name_of(str(member._files[0])) if isinstance(member, Predictions) else "" for member in members]
    if len(set(names) - {""}) < len(names):
        names = [str(number) for number in range(1, len(names) + 1)]
    return {name: replace(method, **{field: member}) for name, member in zip(names, members, strict=True)}


def _tagged(output: Path, tag: str) -> Path:
    """Return X.TAG.jsonl for X.jsonl, or the output itself if there is no tag."""
    if not tag:
        return output
    plain = Path(output.name.removesuffix(".gz"))
    return output.with_name(f"{plain.stem}.{tag}{output.name.removeprefix(plain.stem)}")


@opt.with_groups
@with_method_flags
def baseline(
    context: typer.Context,
    method: Annotated[str, typer.Argument(help=f"One of {', '.join(METHODS)}.")],
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: METHOD.jsonl.")] = None,
    format: opt.Format = opt.FormatName.table,
    runs: Annotated[
        int | None, typer.Option("--runs", min=1, help="Repeat it with seeds that count up: X.seed0.jsonl and so on.")
    ] = None,
    save: Annotated[Path | None, typer.Option("--save", metavar="DIR", help="Keep it as a predictor.")] = None,
    save_model: Annotated[
        Path | None, typer.Option("--save-model", metavar="DIR", help="Keep the bare weights that it trains.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, with its time or its tokens.")] = False,
    saved: Annotated[
        list[str] | None, typer.Option("--from", help="A run's file, an entry's folder, or `NAME=GLOB`.")
    ] = None,
    each: Annotated[bool, typer.Option("--each", help="Fit and write each input by itself.")] = False,
    task: opt.Tasks = None,
    split: Annotated[
        Split, typer.Option("--split", help="dev predicts and scores the dev items alone.", rich_help_panel="Gold")
    ] = Split.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions,
    **flags: Any,
) -> None:
    """Run a reference method, write its predictions and their meta file, and score them."""
    kind = method_named(method)
    output = output or Path(f"{kind.name}.jsonl")
    if str(output) == "-":
        raise UsageError("-o needs a file name: a meta file is written beside it.")
    if saved and save:
        refuse(["--save"], "with --from, whose predictions cannot answer for new texts")
    if each and runs:
        refuse(["--runs"], "with --each")
    side_by_side = kind.name == "softmax" and flags["seeds"] is not None
    if side_by_side:  # `softmax --seeds N` is `--fine-tune --runs N`, but with the trained weights side by side
        if runs:
            refuse(["--seeds"], "with softmax --runs")
        runs = flags["seeds"] if flags["seeds"] != 1 else None
        flags |= {"seeds": None, "fine_tune": True}
    chosen = gold.load(task, trains=bool(flags["train"] or flags["fit_on"] or flags["shots_from"]))
    flags |= {"drop_vote": gold.drop_vote, "invalid": reading.invalid, "smooth": reading.smooth}
    flags["columns"] = None if saved else reading.columns  # it is about the files of --from, or else those of --train
    asked = method_from(kind, flags, _saved_runs(kind, saved or [], chosen, reading))
    if runs:
        methods = _by_seed(asked, runs)
    elif each:
        methods = _by_member(asked)
    else:
        methods = {"": asked}
    tasks = [chosen.task(name) for name in chosen.asked]
    if dry_run:
        say(asked.plan(tasks, split=split.value, runs=runs or 1, data_dir=gold.data_dir))
        return

    inputs = [*map(str, chosen.files), *_files_of(saved or ()), flags["recipe"] or ""]
    for value in flags.values():
        if isinstance(value, list):  # such as --train and --model, which may name files
            inputs += value
    for tag in methods:
        check_output(_tagged(output, tag), inputs)
        if save:
            check_predictor_folder(save / tag)

    scores, metas = [], []
    for tag, each_method in methods.items():
        predictor = each_method.fit(
            tasks, split=split.value, allow_partial=reading.allow_partial, data_dir=gold.data_dir
        )
        if save_model and side_by_side:
            predictor.save_weights(save_model, subfolders=bool(tag))
        elif save_model:
            predictor.save_weights(save_model / tag, subfolders=False)
        with warnings.catch_warnings(action="ignore", category=RunWarning):  # `report_run` prints them
            run = predictor.run(split=split.value)
        run.save(path := _tagged(output, tag), command=context.obj)
        if save:
            predictor.save(save / tag, command=context.obj)
            note(f"Saved the predictor. Try it: dnli-bench predict --predictor {save / tag} …")
        if not is_main_process():
            continue
        metas.append(dict(run.meta))
        report_run(metas[-1], path, split.value)
        scored_on = replace(chosen, asked=list(run.meta["tasks"]))
        written = open_submission(path, scored_on, split.value, ReadOptions(allow_partial=reading.allow_partial))
        scores.append(score_submission(written))
        if format != "json" or not tag:
            print_score(scores[-1], format)
    if scores and "" not in methods:
        if format == "json":
            print_json({"format": 1, "runs": [score.to_dict() for score in scores]})
        for line in summaries(scores, "input" if each else "seed"):
            note(line)
        if runs:
            warn(dependence_warnings(metas, scores))


def _print_built_in(files: dict[str, Path], name: str, what: str) -> None:
    if name not in files:
        raise UsageError(f"Choose a {what}: {', '.join(files)}.")
    say(files[name].read_text(encoding="utf-8").rstrip())


def recipe(name: Annotated[str, typer.Argument(help="cpu, encoder, base, large, large-alpha or paper.")]) -> None:
    """Print a built-in recipe, to copy and edit."""
    from dnli_baselines.recipes.recipe import BUILT_IN

    _print_built_in(BUILT_IN, name, "recipe")


def prompt(name: Annotated[str, typer.Argument(help="nli, nli-words, alpha, pair or text.")]) -> None:
    """Print a built-in prompt for language models, to copy and edit."""
    from dnli_baselines.language.prompt import BUILT_IN

    _print_built_in(BUILT_IN, name, "prompt")
