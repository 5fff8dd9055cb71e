"""`dnli-bench predict`, and what it and `baseline` say on stderr about a run."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from dnli_baselines.models import loading
from dnli_baselines.models.by_annotator import Asked
from dnli_baselines.models.loading import Fits
from dnli_baselines.models.saving import DEFAULT
from dnli_baselines.predictor import described
from dnli_bench.data.built_in import CUSTOM, known_name
from dnli_bench.data.texts import TextRow, stream_texts
from dnli_bench.io.errors import UsageError, place
from dnli_bench.io.fields import as_name
from dnli_bench.io.install import require_extra
from dnli_bench.io.messages import note, one_line, print_json, say, some, warn
from dnli_bench.predictions import writing
from dnli_bench.predictions.by_annotator import vote_fields
from dnli_bench.predictions.rows import ANNOTATOR_VOTES, NUMBERED, TRAINED_ON

EXAMPLES = {
    "predict": [
        'predict "A dog runs." "An animal moves."',
        "predict --predictor my-predictor --input pairs.csv -o run.jsonl",
    ]
}

_FULL_BAR_WIDTH = 40
_CHUNK = 8192  # holds the whole benchmark, so that its items meet in the batches that they had in the run


def _report_answers(meta: dict[str, Any]) -> None:
    """Print, for each language model of a run, how many answers were unusable and what its requests cost."""
    usages = {}
    for model in (model for model in meta["models"] if "answers" in model):
        for what, account in model["answers"].items():
            shares = f"{account['unusable']:.1%} of {account['answers']:,} answers unusable"
            if "outside" in account:
                shares += f"; {account['outside']:.1%} of the probability outside the options"
            note(f"{model['checkpoint']} on {what}: {shares}.")
        usages[model["checkpoint"]] = model["usage"]
    for name, usage in usages.items():
        sent = f" ({usage['sent']:,} sent now)" if "sent" in usage else ""
        tokens = f"{usage['prompt_tokens']:,} tokens in and {usage['completion_tokens']:,} out"
        note(f"{name}: {usage['requests']:,} requests{sent}, {tokens}.")
        if changes := usage.get("changes"):
            note(f"{name}: changes to its requests: {'; '.join(changes)}.")


def report_run(meta: dict[str, Any], path: Path, split: str = "test") -> None:
    """Print where a run was written, its track, what was fitted, and its warnings."""
    track = writing.row_track(meta)
    if track not in writing.TRACKS:
        track += f", since the track of {some(meta.get('unknown_tracks', ()))} is unknown"
    note(f"Wrote {path} and its meta file. Track: {track}.")
    _report_answers(meta)
    for name, task in meta.get("tasks", {}).items():
        for key in ("temperature", "dropout", "cross_validated"):
            if key in task["fitted"]:
                what = f"cross-validated {task['fitted']['objective'].upper()}" if key == "cross_validated" else key
                note(f"{name}: {what} {task['fitted'][key]:.6g}")
    if any(model.get("zero_shot_on_alpha") for model in meta["models"]):
        note("αNLI is zero-shot here: an NLI checkpoint's entailment minus contradiction logit.")
    fits = [task["fitted"] for task in meta.get("tasks", {}).values()]
    if split == "dev" and any(fit and "files" not in fit for fit in fits):
        note("These scores are on the items that were fitted on, so expect somewhat worse on test.")
    warn(meta["warnings"])


class ItemFormat(StrEnum):
    table = "table"
    json = "json"


def _print_bars(shares: dict[str, float]) -> None:
    """Print each label with its share, as a figure and as a bar."""
    block = "█" if "utf" in (sys.stdout.encoding or "").casefold() else "#"
    width = max(len(one_line(label)) for label in shares)
    for label, share in shares.items():
        say(f"{one_line(label):<{width}}  {share:6.1%}  {block * round(share * _FULL_BAR_WIDTH)}".rstrip())


def _predicted(
    fits: Fits, task: str, rows: Sequence[TextRow], source: str | None, places: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the fields of each row's prediction: its distribution, and the vote of each of its annotators."""
    labels, texts = fits.shape(task).labels, [row.texts for row in rows]
    of_votes: list[dict[str, Any]] = [{} for _ in rows]
    if any(row.annotators for row in rows) and fits.annotators(task):
        probs, votes = fits.answers(task, texts, Asked.of([row.annotators for row in rows]), places)
        by_row = np.split(votes, np.cumsum([len(row.annotators) for row in rows])[:-1])
        of_votes = [
            vote_fields(labels, row.annotators, own) if len(own) else {} for row, own in zip(rows, by_row, strict=True)
        ]
    else:
        probs = fits.probs(task, texts, source, places)
    kind = {"multi_label": True} if fits.is_multi_label(task) else {}
    return [
        {**kind, "probs": dict(zip(labels, writing.rounded(values), strict=True)), **fields}
        for values, fields in zip(probs, of_votes, strict=True)
    ]


def _notices(fits: Fits, task: str, rows: Sequence[TextRow]) -> list[str]:
    """Return a notice if the rows have no ids, or if a fit by annotator gives them the crowd's answer."""
    notices, known = [], set(fits.annotators(task))
    if rows[0].is_numbered:
        notices.append("The rows are numbered from 1. If a field holds their ids, name it: --columns uid=FIELD")
    named = {name for row in rows for name in row.annotators}
    if known and not named:
        notices.append("This is the crowd's answer. For single votes, pass --annotator, or the rows of `tasks export`.")
    elif known and (unknown := sorted(named - known)):
        notices.append(f"The predictor does not know {some(unknown)}, and gives the crowd's answer for them.")
    return notices


def _predict_item(fits: Fits, texts: list[str], annotators: tuple[str, ...], format: ItemFormat) -> None:
    """Print the prediction for the one item whose texts were given on the command line."""
    if not all(text.strip() for text in texts):
        raise UsageError("One of the texts is empty.")
    task, notice = fits.task_for(len(texts), None)
    # A shell hands over bytes that are not UTF-8 as surrogates, which no tokenizer takes.
    item = tuple(text.encode("utf-8", "replace").decode() for text in texts)
    row = TextRow(1, "1", None, None, fits.shape(task).fields, item, annotators)
    [predicted] = _predicted(fits, task, [row], None, ())
    if format == "json":
        print_json({"format": 1, "task": task, **predicted})
    else:
        _print_bars(predicted["probs"])
        for name, vote in (predicted.get("votes") or predicted.get(ANNOTATOR_VOTES, {})).items():
            say(one_line(f"{name} votes {', '.join(vote) or 'no label' if isinstance(vote, list) else vote}."))
    warn(fits.warnings())
    for each in _notices(fits, task, [row]):
        note(each)
    if notice:
        note(f"{notice} Choose with --task.")


def _predict_chunk(fits: Fits, chunk: list[TextRow], source: str, noticed: set[str]) -> list[dict[str, Any]]:
    """Return a row of format 1 for each row of texts. `noticed` holds the notices that were shown already.

    A row that names a task, as those of `tasks export` do, gets the fit for it unless --task chose another.
    """
    groups: dict[tuple[str | None, int], list[int]] = {}
    for index, row in enumerate(chunk):
        named = row.task if row.task in fits.stored.tasks and row.task != CUSTOM else known_name(row.task or "")
        groups.setdefault((named, len(row.texts)), []).append(index)
    predicted: list[dict[str, Any]] = [{} for _ in chunk]
    for (stated, texts), indices in groups.items():
        rows = [chunk[index] for index in indices]
        try:
            task, notice = fits.task_for(texts, stated if stated in fits.stored.tasks and not fits.chosen else None)
        except UsageError as error:
            raise UsageError(f"{source}:{rows[0].line}: {error}") from error
        for each in [*([f"{notice} Choose with --task."] if notice else []), *_notices(fits, task, rows)]:
            if each not in noticed:
                noticed.add(each)
                note(each)
        found = _predicted(fits, task, rows, stated, [place(source, row.line) for row in rows])
        for index, row, fields in zip(indices, rows, found, strict=True):
            predicted[index] = {"uid": row.uid, **({"task": stated} if stated else {}), **fields}
            if row.is_numbered:
                predicted[index][NUMBERED] = True
            if TRAINED_ON in fits.stored.tasks[task]:
                predicted[index][TRAINED_ON] = fits.was_trained_on(task, row.texts)
    return predicted


def _predict_file(
    fits: Fits, file: str, columns: list[str], annotators: tuple[str, ...], output: Path | None, command: str
) -> None:
    """Write a prediction for each row of a file of texts, to `output` or else to standard output.

    Any `annotators` take the place of those that the rows list.
    """

    def rows() -> Iterator[dict[str, Any]]:
        texts, noticed = stream_texts(file, columns, fits.columns), set[str]()
        while chunk := [
            row._replace(annotators=annotators or row.annotators) for row in itertools.islice(texts, _CHUNK)
        ]:
            yield from _predict_chunk(fits, chunk, file, noticed)

    def meta() -> dict[str, Any]:
        about = described(list(fits.loaded.values()), fits.stored.track, fits.stored.unknown_tracks)
        return {"format": 1, "command": command, "method": "predict", **about}

    if output is None or str(output) == "-":
        for line in writing.json_lines(writing.with_track(rows(), meta)):
            say(line, end="")
        _report_answers(meta())
        warn(meta()["warnings"])
    else:
        writing.check_output(output, [file])
        writing.write_predictions(output, rows(), meta)
        report_run(meta(), output)


def predict(
    context: typer.Context,
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="TEXT...", help="A premise and a hypothesis; αNLI's obs1 obs2 hyp1 hyp2; or one text."),
    ] = None,
    predictor: Annotated[
        str | None,
        typer.Option(
            "--predictor", metavar="DIR", help="small, base (the default), large, best, or a folder from `--save`."
        ),
    ] = None,
    task: Annotated[
        str | None, typer.Option("--task", "-t", help="Whose fit to use, by name or task file. Default: the first.")
    ] = None,
    file: Annotated[
        str | None, typer.Option("--input", metavar="FILE", help="Rows of texts, in place of TEXT.")
    ] = None,
    columns: Annotated[list[str] | None, typer.Option("--columns", help="`premise=a,hypothesis=b,uid=c`")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="For --input. Default: standard output.")
    ] = None,
    annotator: Annotated[
        list[str] | None,
        typer.Option("--annotator", metavar="ID", help="Whose vote to predict, after `train --per-annotator`."),
    ] = None,
    format: Annotated[ItemFormat, typer.Option("--format")] = ItemFormat.table,
    device: Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    endpoint: Annotated[
        str | None, typer.Option("--endpoint", metavar="URL", help="For a predictor that asks a server.")
    ] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Ask that server anew.")] = False,
    timeout: Annotated[
        int | None, typer.Option("--timeout", metavar="SECONDS", min=1, help="For one request. Default: 600.")
    ] = None,
) -> None:
    """Say how people would split on new texts. Needs no gold."""
    if bool(texts) == bool(file):
        raise UsageError('Give either the texts, as in: predict "A dog runs." "An animal moves.", or --input FILE.')
    if texts and (output or columns):
        raise UsageError("-o and --columns go with --input. For one item, use --format json.")
    fits = loading.open_fits(
        predictor or DEFAULT, task=task, device=device, endpoint=endpoint, cache=not no_cache, timeout=timeout
    )
    for extra in sorted(fits.stored.extras):
        require_extra(extra, "This predictor")
    annotators = tuple(dict.fromkeys(as_name(name) or name for name in annotator or ()))
    if annotators and not all(map(fits.annotators, [fits.chosen] if fits.chosen else fits.stored.tasks)):
        raise UsageError(loading.KNOWS_NO_ANNOTATOR)
    if file:
        _predict_file(fits, file, columns or [], annotators, output, context.obj)
    else:
        _predict_item(fits, texts or [], annotators, format)
