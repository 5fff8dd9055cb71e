"""Drawing a language model's examples from dev or from a file, and finding a saved predictor's examples again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from dnli_baselines.item_keys import item_key
from dnli_baselines.language.examples import Example, Examples
from dnli_baselines.training.corpus import Corpus, shuffled_rows, track_of
from dnli_baselines.training.data import TrainingData, is_built_in_sample
from dnli_baselines.training.samples import is_sample, read_sample
from dnli_bench.board.tracks import DEV_SOFT_LABELS
from dnli_bench.errors import UsageError
from dnli_bench.records.decoding import PathLike
from dnli_bench.tasks.catalogue import SPECS, load_task
from dnli_bench.tasks.task import Task
from dnli_bench.text import counted

_CONTENT = ("texts", "label", "shares")


def _drawn_rows(texts: Sequence[tuple[str, ...]], shots: int, seed: int, source: str) -> list[int]:
    """Return the rows of `shots` distinct items and, if there is one more, of a spare."""
    rows: dict[tuple[str, ...], int] = {}
    for row in shuffled_rows(len(texts), seed):
        rows.setdefault(item_key(texts[row]), row)
        if len(rows) > shots:
            break
    if len(rows) < shots:
        raise UsageError(f"--shots {shots}: {source} has only {counted(len(rows), 'distinct item')}. Ask for fewer.")
    return list(rows.values())


def _dev_example(task: Task, row: int) -> Example:
    """Return one dev item as an example.

    A built-in task's texts and votes are other people's, so a predictor stores such an example by its uid alone.
    """
    gold = task.full
    example = Example(
        gold.texts[row],
        int(gold.majority[row]),
        tuple(gold.human[row].tolist()),
        {"task": task.name, "uid": gold.uids[row]},
    )
    if task.name in SPECS:
        return replace(example, by_reference=_CONTENT)
    return example


def examples_from_dev(task: Task, shots: int, seed: int) -> Examples:
    """Draw a prompt's examples from the task's dev items."""
    if task.is_graded or not task.dev_size:
        raise UsageError(
            f"--shots: {task.name} has no dev votes to draw examples from. Give a labelled file with --shots-from."
        )
    rows = _drawn_rows(task.dev.texts, shots, seed, f"the dev split of {task.name}")
    return Examples(shots, tuple(_dev_example(task, row) for row in rows), DEV_SOFT_LABELS)


def examples_from_file(task: Task, data: TrainingData, shots: int, seed: int) -> Examples:
    """Draw a prompt's examples from the file of --shots-from that suits the task.

    The texts of a built-in sample, or of a built-in task's items, are other people's and are stored by reference.
    """
    file, corpus = data.file_of_examples(task)
    built_in = {}
    for other in data.guarded_tasks(corpus.inputs.fields):
        if other.name in SPECS:
            for uid, texts in zip(other.full.uids, other.full.texts, strict=True):
                built_in[texts] = {"task": other.name, "uid": uid}
    drawn, targets = [], corpus.targets
    for row in _drawn_rows(corpus.inputs.texts, shots, seed, file):
        texts = corpus.inputs.texts[row]
        elsewhere = {"sample": file} if is_built_in_sample(file) else built_in.get(texts, {})
        origin = {**elsewhere, "line": corpus.lines[row]}
        shares = tuple(targets[row].tolist())
        drawn.append(Example(texts, corpus.answers[row], shares, origin, ("texts",) if elsewhere else ()))
    return Examples(shots, tuple(drawn), track_of([corpus]), file=corpus.facts)


def _fields_by_reference(
    stored: Mapping[str, Any], load: Callable[[str], Task], read: Callable[[str], Corpus]
) -> dict[str, Any]:
    """Return the fields that a stored example's reference leads to, if any. No test vote is among them."""
    if is_sample(stored.get("sample", "")):
        sample = read(stored["sample"])
        if stored["line"] in sample.lines:
            return {"texts": sample.inputs.texts[sample.lines.index(stored["line"])]}
    elif stored.get("task") in SPECS and stored.get("uid") in load(stored["task"]).full.uids:
        task = load(stored["task"])
        row = task.full.uids.index(stored["uid"])
        if row >= task.dev_size:
            return {"texts": task.full.texts[row]}
        return {name: getattr(_dev_example(task, row), name) for name in _CONTENT}
    return {}


def restored_examples(spec: Mapping[str, Any], data_dir: PathLike | None) -> Examples | None:
    """Return the examples that a predictor stores, or None if their source no longer holds them as they were."""
    load = cache(lambda name: load_task(name, data_dir=data_dir))
    read = cache(lambda name: read_sample(name, data_dir))
    drawn = []
    for stored in spec["drawn"]:
        whole = {**_fields_by_reference(stored, load, read), **stored}
        if any(name not in whole for name in _CONTENT):
            return None
        origin = {name: value for name, value in stored.items() if name not in _CONTENT}
        by_reference = tuple(name for name in _CONTENT if name not in stored)
        drawn.append(Example(tuple(whole["texts"]), whole["label"], tuple(whole["shares"]), origin, by_reference))
    examples = Examples(spec["shots"], tuple(drawn))
    return examples if examples.digest == spec["sha256"] else None
