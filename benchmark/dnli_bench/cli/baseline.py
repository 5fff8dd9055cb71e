"""The flags of `baseline`, made from the methods' own options, and the way back from flags to a method.

`dnli-bench baseline`, and the commands that print its recipes and prompts.

`dnli-bench curves`: how a score changes with the passes of MC dropout, and with the members of an ensemble.
"""

import dataclasses
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

import dnli_baselines
from dnli_baselines import EngineSettings, Fitting, LanguageModel, MCDropout, Training
from dnli_baselines.fitting.curves import Point, curve_points, draw_curves, growing_ensembles, metrics_in
from dnli_baselines.fitting.fitter import language_model_in, run_files, saved_runs
from dnli_baselines.methods.method import MODELS_OR_RUNS, Method, members_of, with_seed_added
from dnli_baselines.models.saving import check_predictor_folder
from dnli_baselines.predictor import RunWarning
from dnli_baselines.settings import Option, options_of, refuse
from dnli_bench.cli import options as opt
from dnli_bench.cli.options import print_json, print_table, require_extra, say, warn
from dnli_bench.cli.predict import report_run
from dnli_bench.cli.score import print_score
from dnli_bench.io.errors import UsageError
from dnli_bench.io.files import check_writable, write_file
from dnli_bench.io.messages import csv_table, is_main_process, note, quoted
from dnli_bench.metrics.catalogue import METRICS
from dnli_bench.predictions.reading import Predictions
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, name_of, open_submission, parts_of
from dnli_bench.predictions.writing import check_output
from dnli_bench.scoring.comparison import dependence_warnings, summaries
from dnli_bench.scoring.scores import score_submission

METHODS: dict[str, type[Method]] = {
    each.name: each for each in vars(dnli_baselines).values() if isinstance(each, type) and issubclass(each, Method)
}

SHARED_WITH_GROUPS = ("columns", "drop_vote", "invalid", "smooth")
"""Options whose flags the groups for gold and for predictions have already."""

_PANELS = {Fitting: "Fitting on dev", Training: "Training", EngineSettings: "Running networks"}
_FOR_SAVED_RUNS = ("saved", "each", "label_order", "system", "allow_partial", "columns", "invalid", "smooth")


def method_named(name: str) -> type[Method]:
    """Return the class of the method that the user named, in any case and with hyphens or underscores."""
    if (key := name.casefold().replace("-", "_").replace("re_cal", "recal")) not in METHODS:
        raise UsageError(f"There is no method {quoted(name)}. Choose from {', '.join(METHODS)}.")
    return METHODS[key]


def _key(option: Option) -> str:
    """Return the name under which Typer hands over the option's flag."""
    return option.name.removeprefix("--").replace("-", "_")


def _settings_of(method: type[Method]) -> dict[str, type]:
    """Return the class of each shared settings object that a method has, by the name of its field."""
    return {field.name: type(field.default) for field in dataclasses.fields(method) if type(field.default) in _PANELS}


def _options(method: type[Method]) -> Iterator[tuple[str, Option]]:
    """Yield the method's own options and then those of its settings, each with its heading in the help."""
    yield from ((f"Options of {method.name}", option) for option in options_of(method))
    for settings in _settings_of(method).values():
        yield from ((_PANELS[settings], option) for option in options_of(settings))


def takes_saved_runs(method: type[Method]) -> bool:
    """Say whether a method can work on saved predictions, which --from gives it."""
    return any(option.flag is MODELS_OR_RUNS for option in options_of(method))


_ALL_OPTIONS = {_key(option): option for method in reversed(METHODS.values()) for _, option in _options(method)}
_ALL_OPTIONS["model"] = Option("model", None, MODELS_OR_RUNS)


def _parameter(key: str, option: Option) -> inspect.Parameter:
    """Return the parameter that shows one option to Typer as a flag. It is None unless the user gives it."""
    flag = option.flag
    kind: Any = list[str] if flag.kind is list else flag.kind
    if flag.choices:
        kind = cast(Any, StrEnum)(key, {choice: choice for choice in flag.choices})
    annotation = Annotated[kind | None, typer.Option(option.name, metavar=flag.metavar)]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def with_method_flags(command: Any) -> Any:
    """Replace a command's `**flags`, as Typer sees them, by the flags of all methods.

    A flag may then stand before or after the method's name.
    """
    *own, _ = inspect.signature(command).parameters.values()
    added = [_parameter(key, option) for key, option in _ALL_OPTIONS.items() if key not in SHARED_WITH_GROUPS]
    command.__signature__ = inspect.Signature([*own, *added])
    command.parser = _OneMethodsHelp
    return command


class _OneMethodsHelp(TyperCommand):
    """A command whose help shows only the flags of the method that is named, or else lists the methods."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--help" in args:
            name = self.make_parser(ctx).parse_args(list(args))[0].get("method")
            self._show_only(method_named(name) if isinstance(name, str) else None)
        return super().parse_args(ctx, args)

    def _show_only(self, method: type[Method] | None) -> None:
        """Hide the flags that the method does not take, and sort the others under their headings."""
        summaries = {name: (each.__doc__ or "").partition("\n")[0] for name, each in METHODS.items()}
        own = {_key(option): (panel, option) for panel, option in _options(method)} if method else {}
        hidden = {*_ALL_OPTIONS, *_FOR_SAVED_RUNS}
        if "seed" not in own:
            hidden.add("runs")
        if "train" not in own:
            hidden.add("save_model")
        parameter: Any
        for parameter in self.params:
            if parameter.name in _FOR_SAVED_RUNS and method and takes_saved_runs(method):
                parameter.rich_help_panel = "Saved predictions"
            elif parameter.name == "drop_vote":  # it serves the gold too, and stays there
                continue
            elif parameter.name in own:
                parameter.rich_help_panel, option = own[parameter.name]
                parameter.help = option.flag.help
            else:
                parameter.hidden = parameter.name in hidden
        if method:
            panels = ["Saved predictions", *_PANELS.values(), "Gold"]  # these follow the method's own options
            ranks = {panel: rank for rank, panel in enumerate(panels, 1)}
            self.params.sort(key=lambda flag: (ranks.get(vars(flag)["rich_help_panel"], 0), flag.name != "model"))
            self.help = f"{summaries[method.name]}\n\nIn Python, this is `dnli_baselines.{method.__name__}`."
            self.epilog = None
        else:
            listed = "\n".join(f"* `{name}`: {summary}" for name, summary in summaries.items())
            self.help = f"{self.help}\n\n{listed}\n\n`dnli-bench baseline METHOD --help` shows a method's own flags."


def _arguments_for(holder: type, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that the flags give to a method or to its settings."""
    values = {}
    for option in options_of(holder):
        if (value := flags.get(_key(option))) is not None:
            values[option.field] = False if option.default is True else value
    return values


def _check_flags_apply(
    method: type[Method], flags: Mapping[str, Any], has_language_model: bool, has_saved: bool
) -> None:
    """Refuse the flags of other methods. One that only repeats a default, or says how to run, is warned of."""
    taken, prompting = {_key(option) for _, option in _options(method)}, set(map(_key, options_of(LanguageModel)))
    harmless = {"drop_vote", *map(_key, options_of(EngineSettings))}
    if has_language_model:
        taken |= prompting
    if has_saved:
        taken |= {"invalid", "smooth"}
    if has_saved and "model" not in flags:  # no network runs
        harmless |= {"recipe", "seed"}
        taken -= harmless
    strays = [key for key in flags if key not in taken and key != "drop_vote"]
    refused = [key for key in strays if key not in harmless and flags[key] != _ALL_OPTIONS[key].default]
    names = [_ALL_OPTIONS[key].name for key in refused]
    if "seeds" in refused and "seed" in taken:
        refuse(["--seeds"], f"with {method.name}. To repeat it with several seeds, pass --runs {flags['seeds']}")
    if "model" in taken and prompting.issuperset(refused):
        refuse(names, "without --model llm:NAME")
    refuse(names, f"with {method.name}. `dnli-bench baseline {method.name} --help` shows its flags")
    warn(f"{_ALL_OPTIONS[key].name} has no effect here." for key in strays)


def method_from(method: type[Method], given: Mapping[str, Any], saved: Sequence[Predictions] = ()) -> Method:
    """Return the method that the flags describe. `saved` are the runs of --from, which join those of --model."""
    flags = {}
    for key, value in given.items():
        if value is not None and value is not False and value != []:
            flags[key] = tuple(value) if isinstance(value, list) else getattr(value, "value", value)
    named = [*flags.get("model", ()), *flags.get("teacher", ())]
    _check_flags_apply(method, flags, any(map(language_model_in, named)), bool(saved))
    values = _arguments_for(method, flags)
    values |= {field: settings(**_arguments_for(settings, flags)) for field, settings in _settings_of(method).items()}
    if method is LanguageModel:
        if len(named) != 1:
            raise UsageError(
                "llm takes one --model: a checkpoint such as google/flan-t5-base or, with --endpoint, the server's "
                "name for it. To combine several, give each as --model llm:NAME to deep_ensemble or stacked."
            )
        prompted = language_model_in(named[0])
        values["model"] = prompted.model if prompted else named[0]
        return LanguageModel(**values)
    prompting = {
        key: value for key, value in _arguments_for(LanguageModel, flags).items() if key not in ("model", "seed")
    }
    for option in options_of(method):
        if option.flag.metavar == "MEMBER":
            members = [language_model_in(name, **prompting) or name for name in values.get(option.field, ())]
            values[option.field] = (*members, *saved)
    return method(**values)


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
    from dnli_baselines.training.recipe import BUILT_IN

    _print_built_in(BUILT_IN, name, "recipe")


def prompt(name: Annotated[str, typer.Argument(help="nli, nli-words, alpha, pair or text.")]) -> None:
    """Print a built-in prompt for language models, to copy and edit."""
    from dnli_baselines.llm.prompt import BUILT_IN

    _print_built_in(BUILT_IN, name, "prompt")


EXAMPLES |= {
    "curves": [
        "curves --model FacebookAI/roberta-large-mnli --task chaosnli-m",
        "curves --from 'Seeds=runs/softmax.seed*.jsonl' -o curves.pdf",
    ]
}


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
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, .svg or .pdf file.")] = Path("curves.png"),
    format: opt.Format = opt.FormatName.table,
    task: opt.Tasks = None,
    split: Annotated[Split, typer.Option("--split", help="The items to score.", rich_help_panel="Gold")] = Split.test,
    gold: opt.GoldOptions,
    label_order: opt.LabelOrder = None,
) -> None:
    """Score MC dropout by its number of passes and an ensemble by its number of members, and draw the curves."""
    require_extra("analysis", "curves")
    if not model and not saved:
        raise UsageError("Give a --model for a curve over passes, or runs with --from for a curve over members.")
    picture_format = output.suffix.casefold().removeprefix(".")
    if picture_format not in ("png", "svg", "pdf"):
        raise UsageError(f"-o {output}: name a .png, .svg or .pdf file.")
    chosen = gold.load(task)
    files = [part for argument in saved or () for run in run_files(argument) for part in parts_of(run)]
    check_writable(output, [*files, *map(str, chosen.files)])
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
    keys = metrics_in(points)
    rows = [[point["curve"], point["task"], point["k"], *map(point["metrics"].get, keys)] for point in points]
    if format == "json":
        print_json({"format": 1, "split": split.value, "points": points})
    elif format == "csv":
        print(csv_table(["curve", "task", "k", *keys], rows), end="")
    else:
        cells = [[*map(str, row[:3]), *("-" if each is None else f"{each:.4f}" for each in row[3:])] for row in rows]
        print_table(["Curve", "Task", "k", *(METRICS[key].title for key in keys)], cells, markdown=format == "markdown")
    note(f"Wrote {output}.")
