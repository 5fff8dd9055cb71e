"""`dnli-bench baseline` with a subcommand for each method, `curves`, and the commands that print recipes and prompts.

A subcommand's flags are made from the options of its method, so that Python and the command line cannot drift apart.
"""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypedDict

import numpy as np
import typer

import dnli_baselines
from dnli_baselines import DeepEnsemble, EngineSettings, Fitting, LanguageModel, MCDropout, Softmax, Training
from dnli_baselines.llm.prompt import BUILT_IN as PROMPTS
from dnli_baselines.methods import Method, with_seed_added
from dnli_baselines.methods.members import MODELS_OR_RUNS, NETWORK, language_model_in, members_of
from dnli_baselines.models.function import saved_runs
from dnli_baselines.models.saving import check_predictor_folder, check_weights_folder
from dnli_baselines.predictor import RunWarning
from dnli_baselines.settings import PREFIX, Option, as_tuple, options_of, refuse
from dnli_baselines.training.recipe import BUILT_IN as RECIPES
from dnli_bench.cli import options as opt
from dnli_bench.cli.predict import report_run
from dnli_bench.cli.score import print_score
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, record_inputs, write_file
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import csv_table, is_main_process, note, print_json, print_table, say, warn
from dnli_bench.metrics.catalogue import METRICS, headline
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, files_of, find_systems, name_of, open_submission
from dnli_bench.predictions.writing import check_output
from dnli_bench.scoring.comparison import summaries
from dnli_bench.scoring.scores import score, score_submission

if TYPE_CHECKING:
    from dnli_bench.reports.charts import Chart

EXAMPLES = {
    "recipe": ["recipe cpu > mine.toml"],
    "prompt": ["prompt nli > mine.toml"],
    "curves": [
        "curves --model FacebookAI/roberta-large-mnli --task chaosnli-m",
        "curves --from 'Seeds=runs/softmax.seed*.jsonl' -o curves.pdf",
    ],
}
_PANELS = {Fitting: "Fitting on dev", Training: "Training", EngineSettings: "Running networks"}
_PROMPTING = "With --model llm:NAME"


class RunSplit(StrEnum):
    test = "test"
    dev = "dev"


SplitFlag = Annotated[
    RunSplit, typer.Option("--split", help="dev predicts and scores the dev items alone.", rich_help_panel="Gold")
]


def _key(option: Option) -> str:
    """Return the name under which Typer hands over the option's flag."""
    return option.name.removeprefix("--").replace("-", "_")


def _settings_of(kind: type[Method]) -> dict[str, type]:
    """Return the class of each shared settings object that a method has, by the name of its field."""
    return {field.name: type(field.default) for field in dataclasses.fields(kind) if type(field.default) in _PANELS}


def _options_by_key(kind: type[Method]) -> dict[str, tuple[Option, str]]:
    """Return a method's options, each with its heading in the help.

    They are its own, those of its settings and, if a language model can be its member, those of `llm`.
    """
    holders = {kind: f"Options of {kind.name}"} | {each: _PANELS[each] for each in _settings_of(kind).values()}
    if any(option.flag.metavar == "MEMBER" and option.flag is not NETWORK for option in options_of(kind)):
        holders[LanguageModel] = _PROMPTING
    options: dict[str, tuple[Option, str]] = {}
    for holder, panel in holders.items():
        for option in options_of(holder):
            options.setdefault(_key(option), (option, panel))
    return options


def _arguments_for(holder: type, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that the flags give to a method or to its settings."""
    given = [option for option in options_of(holder) if _key(option) in flags]
    return {option.field: False if option.default is True else flags[_key(option)] for option in given}


def method_from(kind: type[Method], flags: Mapping[str, Any], saved: Sequence[Predictions]) -> Method:
    """Return the method that the given flags describe. `saved` are the runs of --from, which join those of --model."""
    values, named = _arguments_for(kind, flags), [*flags.get("model", ()), *flags.get("teacher", ())]
    values |= {field: settings(**_arguments_for(settings, flags)) for field, settings in _settings_of(kind).items()}
    if kind is LanguageModel:
        if len(named) != 1:
            raise UsageError(
                "llm takes one --model: a checkpoint such as google/flan-t5-base or, with --endpoint, the server's "
                "name for it. To combine several, give each as --model llm:NAME to deep_ensemble or stacked."
            )
        return LanguageModel(**values | {"model": named[0].removeprefix(PREFIX)})
    given = {key: found for key, found in _options_by_key(kind).items() if key in flags}
    if saved and not named:
        idle = [key for key in given if key in ("recipe", "seed") or given[key][1] == _PANELS[EngineSettings]]
        refuse([given[key][0].name for key in idle], "with --from alone, since no network runs")
    if not any(map(language_model_in, named)):
        of_saved = ("invalid", "smooth") if saved else ()
        idle = [key for key in given if given[key][1] == _PROMPTING and key not in of_saved]
        refuse([given[key][0].name for key in idle], "without --model llm:NAME")
    prompting = _arguments_for(LanguageModel, {key: flags[key] for key in flags.keys() - {"model", "seed"}})
    for option in options_of(kind):
        if option.flag.metavar == "MEMBER":
            members = [language_model_in(name, **prompting) or name for name in values.get(option.field, ())]
            values[option.field] = (*members, *saved)
    return kind(**values)


def _by_member(method: Method) -> dict[str, Method]:
    """Return the method once for each of its inputs, by the tag of its output, as --each asks.

    The tag is the name of the input's file or, where those names would collide, its place.
    """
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


def _run_baseline(
    context: typer.Context,
    kind: type[Method],
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Default: METHOD.jsonl.")] = None,
    format: opt.Format = opt.FormatName.table,
    runs: Annotated[
        int | None, typer.Option("--runs", min=1, help="Repeat it with seeds that count up: X.seed0.jsonl and so on.")
    ] = None,
    trained_runs: Annotated[int | None, typer.Option("--seeds", min=1, help="Short for --fine-tune --runs N.")] = None,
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
    split: SplitFlag = RunSplit.test,
    gold: opt.GoldOptions,
    reading: opt.PredictionOptions = opt.PredictionOptions(),  # noqa: B008
    **values: Any,
) -> None:
    """Run one method. Its subcommand has those of these flags that apply to it, and `values` are its options."""
    is_named, output = output is not None, output or Path(f"{kind.name}.jsonl")
    if str(output) == "-":
        raise UsageError("-o needs a file name: a meta file is written beside it.")
    if saved and save:
        refuse(["--save"], "with --from, whose predictions cannot answer for new texts")
    if not saved and (reading.label_order or reading.system or reading.allow_partial):
        raise UsageError("--label-order, --system and --allow-partial describe the files of --from.")
    if runs and (each or trained_runs):
        refuse(["--runs"], "with --each" if each else "with --seeds")
    if trained_runs:
        runs, values["fine_tune"] = trained_runs if trained_runs > 1 else None, True
    # These flags serve the gold or saved runs too. --columns is about the files of --from, if there are any.
    shared = {"drop_vote": gold.drop_vote, "invalid": reading.invalid, "smooth": reading.smooth}
    shared["columns"] = None if saved else reading.columns
    flags: dict[str, Any] = {}
    for key, value in (shared | values).items():
        if value is not None and value is not False and value != []:
            flags[key] = tuple(value) if isinstance(value, list) else getattr(value, "value", value)

    saved_files = files_of(find_systems(saved or ()))
    chosen = gold.load(task, trains=bool(flags.keys() & {"train", "fit_on", "shots_from"}))
    asked = method_from(kind, flags, saved_runs(saved, chosen, reading.parsed(saved_files)) if saved else [])
    methods = _by_member(asked) if each else {"": asked}
    if runs:
        methods = {f"seed{flags.get('seed', 0) + offset}": with_seed_added(asked, offset) for offset in range(runs)}
    tasks = [chosen.task(name) for name in chosen.asked]
    if dry_run:
        say(asked.plan(tasks, split=split.value, runs=runs or 1, data_dir=gold.data_dir))
        return

    for key in flags.keys() & {"model", "teacher", "recipe", "prompt", "train", "select", "fit_on", "shots_from"}:
        record_inputs(*(name.removeprefix(PREFIX) for name in as_tuple(flags[key])))
    for tag in methods:
        check_output(_tagged(output, tag), saved_files, is_named=is_named and not tag)
        if save:
            check_predictor_folder(save / tag)
        if save_model:
            check_weights_folder(save_model if trained_runs else save_model / tag)
    if save and save_model and save.resolve() == save_model.resolve():
        refuse(["--save-model"], "with the folder of --save")

    scores = []
    for tag, method in methods.items():
        predictor = method.fit(tasks, split=split.value, allow_partial=reading.allow_partial, data_dir=gold.data_dir)
        if save_model:  # the weights of --seeds lie side by side
            side_by_side = bool(trained_runs and tag)
            predictor.save_weights(save_model if side_by_side else save_model / tag, subfolders=side_by_side)
        with warnings.catch_warnings(action="ignore", category=RunWarning):  # `report_run` prints them
            run = predictor.run(split=split.value)
        run.save(path := _tagged(output, tag), command=context.obj)
        if save:
            predictor.save(save / tag, command=context.obj)
            note(f"Saved the predictor. Try it: dnli-bench predict --predictor {save / tag} …")
        if not is_main_process():
            continue
        report_run(dict(run.meta), path, split.value)
        scored_on = replace(chosen, asked=list(run.meta["tasks"]))
        written = open_submission(path, scored_on, split.value, ReadOptions(allow_partial=reading.allow_partial))
        scores.append(score_submission(written))
        if format != "json" or not tag:
            print_score(scores[-1], format)
    if scores and "" not in methods:
        if format == "json":
            print_json({"format": 1, "runs": [found.to_dict() for found in scores]})
        for line in summaries(scores, "input" if each else "seed"):
            note(line)
        if runs and runs > 1 and all(found.tasks == scores[0].tasks for found in scores):
            warn(["All runs have the same scores: nothing here depends on the seed. To train anew, add --fine-tune."])


def _subcommand(kind: type[Method]) -> Callable[..., None]:
    """Return the command that runs one method, with those flags of `_run_baseline` that apply, and the method's own."""
    options = _options_by_key(kind)
    takes_runs = any(option.flag is MODELS_OR_RUNS for option in options_of(kind))
    applies = {
        "kind": False,
        "values": False,
        "runs": "seed" in options,
        "trained_runs": kind is Softmax,
        "save_model": "train" in options,
        "saved": takes_runs,
        "reading": takes_runs,
        "each": takes_runs and kind is not DeepEnsemble,
    }
    parameters = [each for each in inspect.signature(_run_baseline).parameters.values() if applies.get(each.name, True)]
    groups = [opt.GoldOptions, opt.PredictionOptions] if takes_runs else [opt.GoldOptions]
    in_groups = {field.name for group in groups for field in dataclasses.fields(group)}
    for key, (option, panel) in options.items():
        if key not in in_groups:
            flag, metavar = option.flag, "|".join(option.flag.choices) or option.flag.metavar
            taken: Any = list[str] if flag.kind is list or key == "model" else flag.kind
            about = typer.Option(option.name, help=flag.help, metavar=metavar, rich_help_panel=panel)
            annotation = Annotated[taken | None, about]
            parameters.append(
                inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

    def command(context: typer.Context, **values: Any) -> None:
        _run_baseline(context, kind, **values)

    summary = (kind.__doc__ or "").partition("\n")[0]
    command.__doc__ = f"{summary}\n\nIn Python, this is `dnli_baselines.{kind.__name__}`."
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return opt.with_groups(command)


baseline = typer.Typer(
    help="Run a reference method, write its predictions and their meta file, and score them.",
    epilog=opt.example(
        "baseline mc_dropout",
        "baseline softmax --task all --model FacebookAI/roberta-large-mnli",
        "baseline recalibration --from run.jsonl",
        "baseline recalibration --task chaosnli-m --save my-predictor",
        "baseline llm --model llama3.2 --endpoint http://localhost:11434/v1",
    ),
    subcommand_metavar="METHOD",
    no_args_is_help=True,
)
for _kind in vars(dnli_baselines).values():
    if isinstance(_kind, type) and issubclass(_kind, Method):
        _model = " --model google/flan-t5-base" if _kind is LanguageModel else ""
        _example = opt.example(f"baseline {_kind.name}{_model} --task chaosnli-m")
        baseline.command(_kind.name, epilog=_example)(_subcommand(_kind))


def _print_built_in(files: dict[str, Path], name: str, what: str) -> None:
    if name not in files:
        raise UsageError(f"Choose a {what}: {', '.join(files)}.")
    say(files[name].read_text(encoding="utf-8").rstrip())


def recipe(name: Annotated[str, typer.Argument(help=f"One of {', '.join(RECIPES)}.")]) -> None:
    """Print a built-in recipe, to copy and edit."""
    _print_built_in(RECIPES, name, "recipe")


def prompt(name: Annotated[str, typer.Argument(help=f"One of {', '.join(PROMPTS)}.")]) -> None:
    """Print a built-in prompt for language models, to copy and edit."""
    _print_built_in(PROMPTS, name, "prompt")


class Point(TypedDict):
    """The value of each metric at one k of one curve, on one task."""

    curve: str
    task: str
    k: int
    metrics: dict[str, float | None]


def growing_ensembles(members: Sequence[Predictions]) -> list[Method]:
    """Return the first member alone, then the ensemble of the first two, and so on."""
    return [Softmax(members[0]), *(DeepEnsemble(members[:k]) for k in range(2, len(members) + 1))]


def curve_points(
    curve: str, methods: Sequence[Method], gold: TaskLoader, split: str, warn: Callable[[Iterable[str]], None]
) -> list[Point]:
    """Fit and score the methods for k = 1, 2 and so on. `warn` gets the last one's warnings, which stand for all."""
    tasks = [gold.task(name) for name in gold.asked]
    points = []
    for k, method in enumerate(methods, 1):
        with warnings.catch_warnings(action="ignore", category=RunWarning):
            run = method.fit(tasks, split=split, data_dir=gold.data_dir).run(split=split)
        scored = score(run, [gold.task(name) for name in run.meta["tasks"]], split=split)
        for name, found in scored.tasks.items():
            keys = headline(gold.task(name).main_metric)
            values = {key: found.metrics[key].value for key in keys if key in found.metrics}
            points.append(Point(curve=curve, task=name, k=k, metrics=values))
    warn(dict.fromkeys([*run.meta["warnings"], *scored.warnings]))
    return points


def _metrics_in(points: Sequence[Point]) -> list[str]:
    """Return the names of the metrics that any of the points has, with the first one's main metric first."""
    return list(dict.fromkeys(key for point in points for key in point["metrics"]))


def lines_of(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Group the points into one line for each curve and task, under the name that a legend gives it."""
    lines: dict[str, list[Point]] = {}
    for point in points:
        lines.setdefault(f"{point['curve']}, {point['task']}", []).append(point)
    return lines


def draw_curves(points: Sequence[Point]) -> "Chart":
    """Draw the lines, with a panel for each metric."""
    from matplotlib.ticker import MaxNLocator

    from dnli_bench.reports.charts import Chart, colour, panels

    keys = _metrics_in(points)
    figure, axes = panels(len(keys), 3.7, 3.8)
    drawn = {}
    for index, (name, line) in enumerate(lines_of(points).items()):
        for panel, key in zip(axes, keys, strict=True):
            if key in line[0]["metrics"]:
                values = np.array([point["metrics"][key] for point in line], dtype=float)
                [drawn[name]] = panel.plot([point["k"] for point in line], values, "o-", ms=3, color=colour(index))
            panel.set(xlabel="k", ylabel=METRICS[key].title)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=3, frameon=False)
    return Chart("curves", "", figure)


@opt.with_groups
def curves(
    *,
    model: Annotated[list[str] | None, typer.Option("--model", help="A checkpoint or adapter, for MC dropout.")] = None,
    passes: Annotated[int, typer.Option("--passes", min=2, help="The most passes of --model.")] = 10,
    seed: Annotated[int, typer.Option("--seed", min=0, help="For the dropout masks.")] = 0,
    device: Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    saved: Annotated[
        list[str] | None, typer.Option("--from", help="An ensemble's runs: files, an entry's folder, or `NAME=GLOB`.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help=".png, .svg, .pdf. Default: curves.png")] = None,
    format: opt.Format = opt.FormatName.table,
    task: opt.Tasks = None,
    split: SplitFlag = RunSplit.test,
    gold: opt.GoldOptions,
    label_order: opt.LabelOrder = None,
) -> None:
    """Score MC dropout by its number of passes and an ensemble by its number of members, and draw the curves."""
    require_extra("analysis", "curves")
    from dnli_bench.reports.charts import MARK

    mark, output = None if output else MARK, output or Path("curves.png")
    if not model and not saved:
        raise UsageError("Give a --model for a curve over passes, or runs with --from for a curve over members.")
    picture_format = output.suffix.casefold().removeprefix(".")
    if picture_format not in ("png", "svg", "pdf"):
        raise UsageError(f"-o {output}: name a .png, .svg or .pdf file.")
    chosen = gold.load(task)
    check_writable(output, [*files_of(find_systems(saved or ())), *(model or ())], mark=mark)
    points: list[Point] = []
    if saved:
        runs = saved_runs(saved, chosen, opt.PredictionOptions(label_order).parsed())
        if len(runs) < 2:
            raise UsageError("--from: a curve over members needs two runs or more.")
        points += curve_points("Ensemble", growing_ensembles(runs), chosen, split.value, warn)
    if model:
        engine = EngineSettings(device)
        dropouts = [MCDropout(model, passes=k, seed=seed, engine=engine) for k in range(1, passes + 1)]
        points += curve_points("MC dropout", dropouts, chosen, split.value, warn)
    write_file(output, draw_curves(points).saved(picture_format))
    keys = _metrics_in(points)
    rows = [[point["curve"], point["task"], point["k"], *map(point["metrics"].get, keys)] for point in points]
    if format == "json":
        print_json({"format": 1, "split": split.value, "points": points})
    elif format == "csv":
        say(csv_table(["curve", "task", "k", *keys], rows), end="")
    else:
        cells = [[*map(str, row[:3]), *("-" if each is None else f"{each:.4f}" for each in row[3:])] for row in rows]
        print_table(["Curve", "Task", "k", *(METRICS[key].title for key in keys)], cells, markdown=format == "markdown")
    note(f"Wrote {output}.")
