import csv
import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from dnli_bench.audit import experiments, splits
from dnli_bench.audit.inputs import Columns, read_inputs
from dnli_bench.audit.dataset import build_dataset
from dnli_bench.records.problems import Problems
from support import HOSTILE, read_jsonl, write_jsonl

WORDS = [f"w{number}" for number in range(30)]


def planted(seed=0, shuffle=False, writers=12, each=80):
    """Each writer marks each class with a word of their own, which tells nothing about anyone else's examples."""
    rng, rows = random.Random(seed), []
    for writer in range(writers):
        for _ in range(each + 5 * writer):
            label = rng.choice(["yes", "no"])
            text = " ".join([*rng.choices(WORDS, k=5), f"tell{writer}{label}"])
            rows.append({"WorkerId": f"W{writer}", "text": text, "label": label})
    if shuffle:
        for row, name in zip(rows, rng.sample([row["WorkerId"] for row in rows], len(rows)), strict=True):
            row["WorkerId"] = name
    return rows


def dataset(*paths, **columns):
    named, problems = Columns(**columns), Problems()
    return build_dataset(read_inputs([str(path) for path in paths], named, problems), named, problems)


def biased(result):
    return {finding["experiment"] for finding in result["findings"] if finding["bias"]}


def test_a_planted_shortcut_is_found(cli):
    result = cli("audit", write_jsonl("data.jsonl", planted()), "--format", "json").json
    assert biased(result) == {"recognition", "generalisation", "augmentation"}
    assert all(-65 < split["difference"] < -35 for split in result["generalisation"]["single"])
    assert "ranks 6 to 11 in groups of 2" in " ".join(result["notes"])


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_ids_yield_no_finding(cli, seed):
    rows, rng = planted(seed, shuffle=True), random.Random(seed)
    noisy = [row | {"label": rng.choice(["yes", "no"])} if rng.random() < 0.5 else row for row in rows]
    result = cli("audit", write_jsonl("data.jsonl", noisy), "--format", "json").json
    assert [finding for finding in result["findings"] if finding["clear"]] == []
    assert result["verdict"].startswith("No sign")


def test_the_id_can_matter_in_multiple_choice(cli):
    rng, rows = random.Random(0), []
    for number in range(400):
        choices = rng.sample(["red", "blue", "green"], 3)
        favourite = ["red", "blue"][number % 2]
        rows.append(
            {"annotator": favourite, "question": f"q{number}", "choices": choices, "answer": choices.index(favourite)}
        )
    result = cli("audit", write_jsonl("data.jsonl", rows), "--experiment", "id-feature", "--format", "json").json
    assert (result["id_feature"]["with_id"], result["recognition"]) == (1, None)
    assert result["id_feature"]["without_id"] < 0.6
    assert biased(result) == {"id_feature"}


def test_a_premise_that_only_one_writer_saw_does_not_identify_them(cli):
    rng = random.Random(0)
    rows = [
        {
            "AnonId": number % 4,
            "premise": f"topic{number} thing{number}",
            "hypothesis": rng.choice(WORDS),
            "label": label,
        }
        for number in range(200)
        for label in ("entailment", "neutral", "contradiction")
    ]
    assert biased(cli("audit", write_jsonl("data.jsonl", rows), "--format", "json").json) == set()


def test_augmentation_keeps_the_training_size_and_the_test_rows():
    data = dataset(write_jsonl("data.jsonl", planted()))
    split = splits.single_splits(data, [])[0]
    runs = experiments.augmented_runs(data, split, seed=0)
    assert [np.isin(run.train, split.test).sum() for run in runs] == [0, 14, 27, 40]
    assert {(len(run.train), run.test.tobytes(), np.isin(run.test, run.train).any()) for run in runs} == {
        (len(data) - 135, runs[0].test.tobytes(), False)
    }


def test_openbookqa_has_the_published_coverage_and_signs(cli, real_data):
    result = cli(
        "audit", "openbookqa", "--experiment", "recognition", "--experiment", "generalisation", "--format", "json"
    ).json
    assert (result["coverage"]["examples"], result["coverage"]["annotators"]) == (5457, 84)
    assert [round(100 * share, 1) for share in result["coverage"]["top_shares"]] == [24.0, 7.8, 7.3, 7.1, 6.6]
    multi = result["generalisation"]["multi"]
    assert [round(100 * split["share"], 1) for split in multi] == [2.4, 1.7, 1.2, 1.0, 0.8]
    assert all(split["difference"] < 0 for split in multi)
    assert result["recognition"]["f1"][0] == pytest.approx(0.8, abs=0.07)
    overlap = cli("audit-overlap", "openbookqa")
    assert (overlap.code, "496 of 500" in overlap.out) == (1, True)


def test_lingnli_needs_no_flags(shared):
    data = dataset(*(shared / "corpora/lingnli").glob("train_*"))
    assert (len(data), len(data.annotators), len(data.task.texts[0]), len(data.class_names)) == (14_997, 35, 2, 3)


@pytest.mark.parametrize(
    ("file", "key", "size"),
    [("commonsenseqa/dev_rand_split.jsonl", "id", 1221), ("snli/snli_1.0_test.jsonl.gz", "pairID", 9824)],
)
def test_native_files_join_their_writers_from_a_map(cli, shared, file, key, size):
    import gzip

    path = shared / "corpora" / file
    lines = (gzip.decompress(path.read_bytes()) if file.endswith("gz") else path.read_bytes()).splitlines()
    writers = {json.loads(line)[key]: f"W{number % 7}" for number, line in enumerate(lines)}
    Path("map.json").write_text(json.dumps(writers))
    Path("map.tsv").write_text(f"{key}\tWorkerId\n" + "".join(f"{uid}\t{name}\n" for uid, name in writers.items()))
    assert "--annotators" in cli("audit", path).err
    assert len(dataset(path, annotators_file="map.json")) == len(dataset(path, annotators_file="map.tsv")) == size


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda n, row: {"text": row["text"], "label": row["label"]}, "no annotator column"),
        (lambda n, row: row | {"WorkerId": "same"}, "only one annotator"),
        (lambda n, row: row | {"WorkerId": " "} if n == 2 else row, "data.jsonl:3: the annotator ID"),
        (lambda n, row: row | {"WorkerId": n}, "names people, not rows"),
        (lambda n, row: row | {"label": "yes"}, "one class"),
        (lambda n, row: row | {"label": None} if n == 4 else row, "data.jsonl:5:"),
        (lambda n, row: {"WorkerId": row["WorkerId"], "body": "x", "label": "y"}, "--text"),
    ],
)
def test_bad_input_is_explained(cli, change, said):
    result = cli("audit", write_jsonl("data.jsonl", [change(n, row) for n, row in enumerate(planted(writers=3))]))
    assert (result.code, said in result.err) == (1, True), result.err


def write_csv(path, rows):
    with Path(path).open("w", newline="") as out:
        csv.writer(out, delimiter=";").writerows([["who", "body", "stars"], *rows])


def test_the_report_on_a_table_with_its_own_columns_and_two_writers(cli):
    write_csv("data.csv", [[HOSTILE + row["WorkerId"], row["text"], row["label"]] for row in planted(writers=2)])
    result = cli("audit", "data.csv", "--annotator", "who", "--text", "body", "--label", "stars", "-o", "out")
    page = Path("out/audit.html").read_text()
    assert (page.count("<img"), "<script>" in page, "\x1b" in result.out, "[red]x[/red]" in result.out) == (
        3,
        False,
        False,
        True,
    )
    assert "too few annotators" in result.err
    assert json.loads(Path("out/audit.json").read_text())["generalisation"]["multi"] == []


def test_the_remedy_writes_disjoint_parts_of_unchanged_rows(cli):
    path = write_jsonl("data.jsonl", planted(writers=30, each=5))
    assert cli("audit-split", path, "--sizes", "70,10,20", "-o", "out").code == 0
    parts = [Path(f"out/{part}.jsonl") for part in ("train", "dev", "test")]
    assert Counter(line for part in parts for line in part.read_text().splitlines()) == Counter(
        path.read_text().splitlines()
    )
    assert sum(len({row["WorkerId"] for row in read_jsonl(part)}) for part in parts) == 30
    assert [len(read_jsonl(part)) / len(read_jsonl(path)) for part in parts] == pytest.approx([0.7, 0.1, 0.2], abs=0.01)
    assert (cli("audit-overlap", *parts).code, cli("audit-overlap", path, parts[1]).code) == (0, 1)
    assert cli("audit-overlap", parts[1], path, "--max-overlap", 0.2).code == 0
    assert "--force" in cli("audit-split", path, "-o", "out").err


def test_the_remedy_keeps_a_tables_header_and_quoting(cli):
    rows = [[f"W{number % 3}", f'two\nlines; "{number}"', "5"] for number in range(9)]
    write_csv("data.csv", rows)
    assert "miss those asked for" in cli("audit-split", "data.csv", "--annotator", "who", "-o", "out").err
    written = [
        list(csv.reader(path.read_text().splitlines(keepends=True), delimiter=";")) for path in Path("out").iterdir()
    ]
    assert sorted(row for table in written for row in table[1:]) == sorted(rows)
    assert [table[0] for table in written] == [["who", "body", "stars"]] * 3


def test_a_checkpoint_learns_and_resumes_run_by_run(cli):
    import tiny

    rows = [
        {"writer": row["label"], "question": row["hypothesis"], "choices": ["w1", "w2"], "answer": "A"}
        for row in tiny.pairs(150, 0)
    ]
    model = tiny.save_model("bert", "bert", head=None, spread=0.05)
    command = [
        "audit",
        write_jsonl("data.jsonl", rows),
        "--model",
        model,
        "--learning-rate",
        3e-3,
        "--epochs",
        10,
        "--format",
        "json",
    ]
    first = cli(*command, "--experiment", "recognition", "--repeats", 1)
    assert min(first.json["recognition"]["f1"]) > 0.8
    more = cli(*command, "--experiment", "recognition", "--experiment", "id_feature", "--repeats", 1)
    assert "3 fine-tunings, 2 still to run. Estimated time" in more.err
    assert (more.json["recognition"], more.json["id_feature"]["with_id"]) == (first.json["recognition"], 1)


def test_likely_misspellings_of_a_class_or_a_writer_are_pointed_out(cli):
    first, *rest = planted(writers=2)
    path = write_jsonl("data.jsonl", [first | {"WorkerId": "w0", "label": "yes."}, *rest])
    err = cli("audit", path, "--experiment", "coverage").err
    assert ('"yes." have under five' in err, '"W0", "w0" differ only in case' in err) == (True, True)


def test_a_few_sure_hits_are_no_recognition_while_f1_is_below_guessing():
    truth, guess = np.arange(2000) % 5, np.full(2000, 5)
    guess[:100:5] = 0
    f1, _, p_value = experiments._f1(truth, guess, 0, np.arange(2000))
    assert (f1, p_value) == (pytest.approx(2 * 20 / (400 + 20)), 1)
