"""The flags of `baseline`, made from the methods' own options, and the way back from flags to a method."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

import dnli_baselines
from dnli_baselines import EngineSettings, Fitting, LanguageModel, Training
from dnli_baselines.flags import Option, options_of, refuse
from dnli_baselines.members import language_model_in
from dnli_baselines.methods.method import MODELS_OR_RUNS, Method
from dnli_bench.cli.output import warn
from dnli_bench.errors import UsageError
from dnli_bench.predictions.reading import Predictions
from dnli_bench.text import quoted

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
