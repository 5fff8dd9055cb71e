"""The commands that the docs and entries of commit bef0f65 showed still mean the same.

commands.json has each, with the values that that release parsed from it. They name files and models that are not here,
so these tests look inside the command line instead of running it.
"""

import dataclasses
import json
import shlex
from pathlib import Path

import pytest
import typer

from dnli_baselines import LanguageModel
from dnli_baselines.methods import Method
from dnli_bench import Predictions
from dnli_bench.cli import app, baseline, options
from dnli_bench.predictions.systems import TaskLoader

HERE = Path(__file__).parent
COMMANDS = json.loads((HERE / "commands.json").read_text(encoding="utf-8"))
OF_THE_COMMAND = {"method", "output", "save", "save_model", "task", "dry_run", "split", "gold", "gold_dev"}


@pytest.fixture(scope="module")
def root():
    return typer.main.get_command(app._application(app.COMMANDS))


@pytest.mark.parametrize("line", COMMANDS)
def test_each_released_command_is_parsed_as_it_was(root, line):
    command, words = root, shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    parsed = json.loads(json.dumps(command.make_context("dnli-bench", words).params, default=str))
    parsed |= {"method": command.name, "seeds": parsed.get("seeds", parsed.get("trained_runs"))}
    for name, value in COMMANDS[line].items():
        assert parsed[name] in (value, [value]), name


def as_flags(holder):
    """Return all that differs from the defaults in a method, under the names that the released flags had."""
    flags = {}
    for field in dataclasses.fields(holder):
        value = getattr(holder, field.name)
        if dataclasses.is_dataclass(value):
            flags |= as_flags(value)
        elif field.name in ("model", "models", "teacher") and not isinstance(holder, LanguageModel):
            for member in value:
                key = "saved" if isinstance(member, Predictions) else field.name.removesuffix("s")
                if isinstance(member, LanguageModel):
                    flags |= {name: each for name, each in as_flags(member).items() if name != "model"}
                    member = f"llm:{member.model}"
                flags.setdefault(key, []).append(getattr(member, "name", member))
        elif field.default is True and not value:
            flags[f"no_{field.name}"] = True
        elif value != field.default:
            flags[field.name] = list(value) if isinstance(value, tuple) else value
    return flags


@pytest.mark.parametrize("line", [line for line in COMMANDS if line.startswith("baseline")])
def test_each_released_baseline_asks_for_the_same_method(cli, monkeypatch, line):
    planned = []
    monkeypatch.setattr(options.GoldOptions, "load", lambda *_, **__: TaskLoader([]))
    monkeypatch.setattr(baseline, "saved_runs", lambda names, *_: [Predictions(name, []) for name in names])
    monkeypatch.setattr(Method, "plan", lambda method, tasks, runs, **_: planned.append((method, runs)) or "")
    result = cli(*shlex.split(line), "--dry-run")
    assert result.code == 0, result.err
    [(method, runs)] = planned
    expected = {name: value for name, value in COMMANDS[line].items() if name not in OF_THE_COMMAND}
    assert method.name == COMMANDS[line]["method"]
    if method.name == "llm":
        expected["model"] = expected["model"][0]
    if method.name == "softmax" and "seeds" in expected:
        assert runs == expected.pop("seeds")
        expected["fine_tune"] = True
    assert as_flags(method) == expected
