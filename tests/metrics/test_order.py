"""Ties, and that no figure depends on the order of labels, columns or rows."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnli_bench
from support import write_jsonl

NAMES = ("1", "2", "5", "6", "10")


def flat(value, path=()):
    """Return nested data as one mapping, which `approx` can compare."""
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, part in parts for key, leaf in flat(part, (*path, name)).items()}


def write_table(name, prefix, table, rng):
    """Write a CSV file with its rows and its columns in a random order."""
    columns = rng.permutation(table.shape[1])
    lines = [",".join(["uid", *(prefix + NAMES[column] for column in columns)])]
    lines += [",".join([f"i{row}", *map(str, table[row, columns])]) for row in rng.permutation(len(table))]
    Path(name).write_text("\n".join(lines) + "\n")
    return name


def all_figures(cli, counts, runs, is_ordinal, rng):
    gold = write_table("gold.csv", "count_", counts, rng)
    a, b = (write_table(f"run{number}.csv", "prob_", run, rng) for number, run in enumerate(runs))
    labels = [NAMES[column] for column in rng.permutation(counts.shape[1])]
    flags = [
        "--gold-columns",
        "counts=count_*",
        *(["--ordinal"] if is_ordinal else ["--gold-labels", ",".join(labels)]),
    ]
    task = dnli_bench.load_gold(
        gold, columns="counts=count_*", ordinal=is_ordinal, labels=None if is_ordinal else labels
    )
    score = dnli_bench.score(a, task, by="label")
    found = {
        "score": score.to_dict(),
        "items": {row["uid"]: row for row in score.per_item()},
        "compare": dnli_bench.compare(a, b, task=task, metrics="all").to_dict(),
        "describe": cli("tasks", "describe", "--gold", gold, *flags, "--votes", "4", "--format", "json").json,
    }
    return {path: leaf for path, leaf in flat(found).items() if not {"labels", "data", "read"} & set(path)}


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 5), st.sampled_from([3, 12, 120]), st.booleans(), st.booleans())
def test_no_figure_changes_with_the_order_of_labels_columns_or_rows(cli, seed, width, items, is_ordinal, is_swapped):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(np.full(width, 0.5), items)
    counts = rng.multinomial(rng.integers(2, 5, items), truth)
    runs = (rng.multinomial(4, truth, (2, items)) + 1) / (4 + width)  # with many ties
    if is_swapped:  # so that an alarm has something to say
        runs = np.roll(runs, 1, axis=2)
    first, second = (all_figures(cli, counts, runs, is_ordinal, rng) for _ in range(2))
    assert second == pytest.approx(first, abs=1e-7)


@pytest.mark.parametrize("labels", ["yes,no,maybe", "maybe,no,yes"])
@pytest.mark.parametrize(
    ("votes", "stored", "probs", "stated", "accuracy"),
    [
        ((2, 2, 0), None, (0.1, 0.7, 0.2), None, 1),
        ((3, 1, 0), None, (0.4, 0.4, 0.2), None, 1 / 2),
        ((2, 2, 0), None, (1 / 3, 1 / 3, 1 / 3), None, 2 / 3),
        ((3, 1, 0), None, (0.4, 0.2, 0.4), "yes", 1),
        ((3, 1, 0), None, (0.4, 0.2, 0.4), "maybe", 0),
        ((3, 1, 0), None, (0.4, 0.2, 0.4), "no", 1 / 2),
        ((2, 2, 0), "yes", (0.1, 0.7, 0.2), None, 0),
        ((2, 2, 0), "no", (0.4, 0.4, 0.2), None, 1 / 2),
    ],
)
def test_ties_are_shared_unless_a_label_is_stated(labels, votes, stored, probs, stated, accuracy):
    item = {"uid": "a", "counts": dict(zip(("yes", "no", "maybe"), votes, strict=True)), "best": stored}
    columns = "counts=counts,label=best" if stored else "counts=counts"
    task = dnli_bench.load_gold(write_jsonl("gold.jsonl", [item]), labels=labels, columns=columns)
    row = {"uid": "a", "probs": dict(zip(("yes", "no", "maybe"), probs, strict=True)), "predicted_label": stated}
    result = dnli_bench.score(write_jsonl("run.jsonl", [row]), task)
    assert result.tasks["custom"].metrics["accuracy"].value == pytest.approx(accuracy)


def test_on_a_built_in_task_a_tie_goes_to_the_first_label(real_data):
    task = dnli_bench.load_task("chaosnli-s")
    result = dnli_bench.score(np.full((len(task.test), 3), 1 / 3), task).tasks[task.name]
    assert result.metrics["accuracy"].value == pytest.approx(np.mean(task.test.majority == 0))
