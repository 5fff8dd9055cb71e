import json
import re
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
from dnli_bench.data.built_in import SPECS
from support import INPUTS, LABELS, read_jsonl, write_jsonl

SIZES = {
    "chaosnli-s": (100, 1414),
    "chaosnli-m": (100, 1499),
    "chaosnli-alpha": (100, 1432),
    "pk2019": (0, 297),
    "unli": (0, 2998),
}


@pytest.mark.parametrize("name", SIZES)
def test_splits_have_the_published_sizes_and_uids_find_their_task(real_data, name):
    task = dnli_bench.load_task(name)
    assert (len(task.dev), len(task.test)) == SIZES[name] == (SPECS[name].dev_size, SPECS[name].test_size)
    assert len(set(task.full.uids)) == sum(SIZES[name])
    for other, spec in SPECS.items():
        assert {bool(re.fullmatch(spec.uid_pattern, uid)) for uid in task.full.uids} == {other == name}


def test_the_export_holds_texts_and_dev_votes_and_nothing_else(cli, real_data):
    assert cli("tasks", "export", "chaosnli-m", "-o", "inputs.jsonl").code == 0
    rows, gold = read_jsonl("inputs.jsonl"), read_jsonl(real_data / "chaosnli/chaosNLI_mnli_m.jsonl")
    assert {tuple(row) for row in rows[100:]} == {("uid", "task", "split", "premise", "hypothesis")}
    assert [list(row["human_votes"].values()) for row in rows[:100]] == [row["label_count"] for row in gold[:100]]
    assert [row["premise"] for row in rows] == [row["example"]["premise"] for row in gold]
    assert "Never show a uid" in cli("tasks", "export", "--help").out


def test_only_the_gold_that_a_file_touches_is_needed(cli, real_data):
    Path("few/pk2019").mkdir(parents=True)
    Path("few/pk2019/preprocessed-data.jsonl").symlink_to(real_data / "pk2019/preprocessed-data.jsonl")
    cli("baseline", "chance", "--task", "pk2019")
    assert cli("score", "chance.jsonl", "--data-dir", "few").code == 0


VOTES = {"a": [7, 2, 1], "b": [8, 2, 0], "c": [1, 3, 6]}


def jsonl(make):
    return "".join(json.dumps({"uid": uid, **make(votes)}) + "\n" for uid, votes in VOTES.items())


@pytest.mark.parametrize(
    "content",
    [
        jsonl(
            lambda v: {"annotator_labels": [label for label, n in zip(LABELS, v, strict=True) for _ in range(n)][::-1]}
        ),
        jsonl(lambda v: {"label_counter": {label: n for label, n in zip("cne", v[::-1], strict=True) if n}}),
        jsonl(lambda v: {"probs": {label: n / 10 for label, n in zip(LABELS, v, strict=True)}}),
        "id;Contradiction;Entailment;Neutral\n" + "".join(f"{uid};{c};{e};{n}\n" for uid, (e, n, c) in VOTES.items()),
    ],
)
def test_gold_as_votes_counts_or_distributions(content):
    Path("gold").write_text(content)
    result = dnli_bench.score(INPUTS / "clean.jsonl", dnli_bench.load_gold("gold"))
    assert result.tasks["custom"].metrics["jsd"].value == pytest.approx(0.174847, abs=1e-6)


def test_gold_lists_in_another_order_are_named_by_the_user():
    Path("gold").write_text(jsonl(lambda votes: {"counts": votes[::-1]}))
    with pytest.raises(dnli_bench.InputError, match="--gold-labels"):
        dnli_bench.load_gold("gold")
    result = dnli_bench.score(INPUTS / "clean.jsonl", dnli_bench.load_gold("gold", labels="c,n,e"))
    assert result.tasks["custom"].metrics["jsd"].value == pytest.approx(0.174847, abs=1e-6)


def test_any_label_set_works_but_lists_need_an_order_that_the_gold_gives(cli):
    write_jsonl("gold.jsonl", [{"id": 1, "votes": ["dog", "cat", "cat", "cat"]}, {"id": 2, "votes": ["fox", "dog"]}])
    Path("run.csv").write_text("id,Fox,Dog,Cat\n1,0,0.5,0.5\n2,0.5,0.25,0.25\n")
    assert cli("score", "run.csv", "--gold", "gold.jsonl", "--format", "json").value("tvd") == pytest.approx(0.25)
    write_jsonl("lists.jsonl", [{"id": 1, "probs": [0, 0.5, 0.5]}, {"id": 2, "probs": [0.5, 0.25, 0.25]}])
    assert "--label-order" in cli("score", "lists.jsonl", "--gold", "gold.jsonl").err
    ordered = cli("score", "lists.jsonl", "--gold", "gold.jsonl", "--label-order", "fox,dog,cat", "--format", "json")
    assert ordered.value("tvd") == pytest.approx(0.25)


@pytest.mark.parametrize(
    "labels", [("a", "b", "c", "d", "e"), ("yes", "no"), ("-1", "0", "1"), ("1", "2", "3", "4", "5")]
)
def test_a_table_may_have_a_column_for_each_of_its_own_labels(cli, labels):
    counts = np.arange(1, len(labels) + 1)
    Path("gold.csv").write_text(f"uid,{','.join(labels)}\nx,{','.join(map(str, counts))}\n")
    Path("run.csv").write_text(f"uid,{','.join(labels[::-1])}\nx,{','.join(map(str, counts[::-1] / counts.sum()))}\n")
    flags = ["--gold", "gold.csv", f"--gold-labels={','.join(labels)}", "--format", "json"]
    assert cli("score", "run.csv", *flags).value("tvd") == pytest.approx(0)


def test_a_repeated_uid_without_texts_is_an_error():
    with pytest.raises(dnli_bench.InputError, match='gold:2: uid "a"'):
        dnli_bench.load_gold(write_jsonl("gold", [{"uid": "a", "counts": {"x": 1, "y": n}} for n in (2, 3)]))


@pytest.mark.parametrize(
    ("file", "size"), [("lingnli/val_round5_base_combined.jsonl", 2478), ("snli/snli_1.0_dev.jsonl.gz", 10_000)]
)
def test_public_corpora_load_as_they_are(cli, shared, file, size):
    gold = shared / "corpora" / file
    assert cli("baseline", "chance", "--gold", gold, "--format", "json").json["tasks"]["custom"]["n"] == size
    assert cli("tasks", "export", "--gold", gold, "-o", "inputs.jsonl").code == 0
    assert [row["uid"] for row in read_jsonl("inputs.jsonl")] == [row["uid"] for row in read_jsonl("chance.jsonl")]
