"""`dnli-bench judge`, and finding the judges in its files."""

import json
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dnli_bench.cli import options as opt
from dnli_bench.data.task import Task
from dnli_bench.io.errors import UsageError
from dnli_bench.io.fields import as_id, format_pairs, pairs_for, plain
from dnli_bench.io.files import check_writable, write_file
from dnli_bench.io.messages import note, print_json, quoted, say, warn
from dnli_bench.io.sources import read_bytes
from dnli_bench.predictions.rows import FLAG, ROLES, ReadOptions, expected_of
from dnli_bench.predictions.systems import Named, check_names_differ, files_of, find_systems
from dnli_bench.scoring.judges import judge_systems, open_judge, task_to_judge

EXAMPLES = {
    "judge": [
        "judge gpt.csv llama.jsonl --gold votes.csv --epsilon 0.1 --html judges.html",
        "judge answers.csv --columns label=gpt+llama --gold votes.csv --ordinal --epsilon 0.2 --by topic",
    ]
}

_EPSILON = (
    "The share of items by which an annotator may lead a judge that replaces them. The dearer the person, the more is "
    "forgiven: 0.2 for experts, 0.15 for skilled annotators, 0.1 for crowd workers. Choose it before you see results. "
    "Without it the test is not run."
)
_INVALID = "Count an answer that is no label as no answer, instead of refusing it."


class JudgeFormat(StrEnum):
    table = "table"
    json = "json"


def _judges_by_key(file: str, task: Task) -> list[str]:
    """Return the judges of a file of the form {judge: {uid: answer}}, or none for any other file.

    It has that form if the gold's uids are among its inner keys, and its outer keys are no uids, fields or labels.
    """
    if not Path(file).is_file():  # a pipe can be read only once
        return []
    try:
        document = json.loads(read_bytes(file)[0])
    except (ValueError, RecursionError):
        return []  # the reader says what is wrong, if anything is
    if not isinstance(document, dict) or not all(isinstance(value, dict) for value in document.values()):
        return []
    uids, expected = {*task.everything.uids, *task.uid_of_text}, expected_of({}, task.labels, None)
    if any(as_id(key) in uids or expected.is_field(plain(key)) for key in document):
        return []
    if all(expected.is_label(plain(key)) for key in document):
        return []
    return list(document) if any(as_id(key) in uids for value in document.values() for key in value) else []


def _judges_in(named: Named, task: Task, options: ReadOptions) -> list[tuple[str, ReadOptions]]:
    """Return the name of each judge in one argument's files, with the options that read it."""
    if len(named.runs) > 1:
        raise UsageError(
            f"{quoted(named.name)} has {len(named.runs)} runs, and a judge is one. Give each run its own name, or "
            "average them with `dnli-bench baseline deep_ensemble --from`."
        )
    file, prefix = named.runs[0][0], f"{named.name}/" if named.named_by == "user" else ""
    stated = pairs_for(file, FLAG, options.columns, ROLES)
    if "+" in stated.get("label", ""):
        choices = {field: format_pairs(stated | {"label": field}) for field in stated["label"].split("+")}
        return [(prefix + field, replace(options, columns=(choice,))) for field, choice in choices.items()]
    if keys := _judges_by_key(file, task):
        keys = [options.system] if options.system else keys
        if prefix and len(keys) == 1:
            return [(named.name, replace(options, system=keys[0]))]
        return [(prefix + key, replace(options, system=key)) for key in keys]
    return [(named.name, options)]


@opt.with_groups
def judge(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...",
            help="A judge's `uid,label`, `{uid: label}` or predictions, or `{judge: {uid: label}}`. Or `NAME=FILE`.",
        ),
    ],
    *,
    task: Annotated[list[str] | None, typer.Option("--task", "-t", help="A task or a task file.")] = None,
    split: opt.SplitOption = opt.SplitName.test,
    gold: opt.GoldOptions,
    epsilon: Annotated[float | None, typer.Option("--epsilon", metavar="E", help=_EPSILON)] = None,
    by: opt.ByOption = None,
    label_order: opt.LabelOrder = None,
    columns: opt.Columns = None,
    system: opt.SystemName = None,
    invalid: Annotated[opt.InvalidName | None, typer.Option("--invalid", help=_INVALID)] = None,
    html: Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a page.")] = None,
    format: Annotated[JudgeFormat, typer.Option("--format", help="JSON holds every figure.")] = JudgeFormat.table,
) -> None:
    """Say whether a model can stand in for your annotators.

    A judge is recommended only if it passes the alternative annotator test and also beats the best constant answer.
    """
    from dnli_bench.reports.judges import judgement_html, judgement_text

    found = find_systems(files)
    if html:
        check_writable(html, [*files_of(found), *opt.files_of_by(by)])
    loader = gold.load(task)
    votes = task_to_judge(loader, epsilon)
    options = opt.PredictionOptions(label_order, columns, system, invalid=invalid).parsed(files_of(found))
    wanted = [(name, named.runs[0], how) for named in found for name, how in _judges_in(named, votes, options)]
    check_names_differ([name for name, _, _ in wanted])
    judges = [open_judge(name, run, loader, split.value, how) for name, run, how in wanted]
    result = judge_systems(judges, votes, epsilon, opt.one_by(by))
    if html:
        write_file(html, judgement_html(result, votes, gold.title or votes.title))
        note(f"Wrote {html}.")
    if format == "json":
        print_json(result.to_dict())
    else:
        say(judgement_text(result, votes), end="")
    warn(result.warnings)
