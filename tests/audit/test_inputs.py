import gzip
import json
from pathlib import Path

import pytest

from audit.made_up import INPUTS, dataset, planted, write_csv
from support import write_jsonl


def test_lingnli_needs_no_flags(shared):
    data = dataset(*(shared / "corpora/lingnli").glob("train_*"))
    assert (len(data), len(data.annotators), len(data.task.texts[0]), len(data.class_names)) == (14_997, 35, 2, 3)


@pytest.mark.parametrize(
    ("file", "key", "size"),
    [("commonsenseqa/dev_rand_split.jsonl", "id", 1221), ("snli/snli_1.0_test.jsonl.gz", "pairID", 9824)],
)
def test_native_files_join_their_writers_from_a_map(cli, shared, file, key, size):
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


def test_likely_misspellings_of_a_class_or_a_writer_are_pointed_out(cli):
    first, *rest = planted(writers=2)
    path = write_jsonl("data.jsonl", [first | {"WorkerId": "w0", "label": "yes."}, *rest])
    err = cli("audit", path, "--experiment", "coverage").err
    assert ('"yes." have under five' in err, '"W0", "w0"' in err) == (True, True)


def coverage(cli, *arguments):
    found = cli("audit", *arguments, "--experiment", "coverage", "--format", "json").json["coverage"]
    return found["examples"], found["annotators"]


def test_na_among_initials_is_a_person(cli):
    assert coverage(cli, INPUTS / "initials.csv") == (12, 3)
    assert coverage(cli, INPUTS / "initials.csv", "--skip-unknown") == (8, 2)
    result = cli("audit", INPUTS / "initials.csv")
    assert (result.code, "12 examples by 3 writers, too little data" in result.err) == (1, True)


def test_na_among_other_ids_is_said_to_be_missing(cli):
    path = write_jsonl("data.jsonl", [{"writer": name, "text": "x", "label": name} for name in ("w1", "w2", "NA")])
    assert 'data.jsonl:3: the annotator ID in "writer" is "NA", taken as missing' in cli("audit", path).err


def test_a_spare_name_in_the_header_loses_no_row_silently(cli):
    result = cli("audit", INPUTS / "spare-header.csv", "--annotator", "worker", "--experiment", "coverage")
    (said,) = result.err.splitlines()
    assert (result.code, "spare-header.csv:1: the header names 5" in said) == (1, True)


def test_writer_11_is_writer_11_point_0(cli):
    result = cli("audit-overlap", INPUTS / "overlap-train.csv", INPUTS / "overlap-test.csv")
    assert (result.code, "100.0% of its rows" in result.err) == (1, True)


def test_a_list_of_annotators_is_refused(cli):
    result = cli("audit", INPUTS / "worker-lists.jsonl", "--annotator", "worker_ids")
    assert (result.code, 'worker-lists.jsonl:1: "worker_ids" is a list' in result.err) == (1, True)


@pytest.mark.parametrize(
    "cells",
    [
        ("w1,w2", "w3,w4"),
        ("w1", "w1; w2"),
        ("ann|bo", "bo|cy"),
        ("w1 w2", "w2 w3"),
        ("['w1', 'w2']", "['w3']"),
        ("[1 2]", "[3 4]"),
        ("{'w1': 0, 'w2': 1}", "w3"),
    ],
)
@pytest.mark.parametrize("command", [["audit"], ["audit-split", "-o", "out"], ["audit-overlap", "data.csv"]])
def test_a_list_is_refused_however_it_is_written(cli, cells, command):
    write_csv("data.csv", [[cell, "text", number] for number, cell in enumerate(cells)])
    result = cli(*command, "data.csv", "--annotator", "who")
    assert (result.code, '"who" is a list' in result.err) == (1, True), result.err


@pytest.mark.parametrize(
    "cells", [("Smith, Jo", "Smith, Al"), ("worker 1", "worker 2"), ("['w1']", "w1", "w2"), ("1.1", "1.10")]
)
def test_one_person_is_no_list(cli, cells):
    write_csv("data.csv", [[cell, "text", number] for number, cell in enumerate(cells)])
    assert coverage(cli, "data.csv", "--annotator", "who", "--text", "body", "--label", "stars") == (len(cells), 2)


@pytest.mark.parametrize(
    "answers", [("option2", "option1"), ("Option 2", "OPTION_1"), ("B", "a"), ("2.0", "1"), ("dog", "cat")]
)
def test_an_answer_may_name_its_option_in_any_way(answers):
    rows = [
        {"writer": n % 2, "question": f"q{n:02}", "option1": "cat", "option2": "dog", "answer": answers[n % 2]}
        for n in range(50)
    ]
    assert dataset(write_jsonl("data.jsonl", rows)).task.answers.tolist() == [1, 0] * 25


def test_parquet_with_nested_fields_and_float_ids_is_the_same_data():
    import pyarrow.parquet

    rows = [row | {"WorkerId": int(row["WorkerId"][1:])} for row in planted(writers=3)]
    nested = [
        {"meta": {"by": float(row["WorkerId"])}, "data": {"text": row["text"]}, "label": row["label"]} for row in rows
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(nested), "data.parquet")
    plain, other = dataset(write_jsonl("data.jsonl", rows)), dataset("data.parquet", annotator="meta.by")
    assert (other.annotators, other.task.texts) == (("2", "1", "0"), plain.task.texts)
    assert other.read.endswith('writer "meta.by", text "data.text", label "label".')


def test_answers_that_are_texts_stay_texts_when_they_look_like_places():
    choices = ["2", "seven", "1.0", "a"]
    rows = [{"writer": n % 2, "question": f"q{n:02}", "choices": choices, "answer": choices[n % 4]} for n in range(52)]
    assert dataset(write_jsonl("data.jsonl", rows)).task.answers.tolist() == [0, 1, 2, 3] * 13


def questions(answers, choices):
    rows = [{"writer": n % 2, "question": f"q{n:02}", "choices": choices, "answer": a} for n, a in enumerate(answers)]
    return write_jsonl("data.jsonl", rows)


def test_answers_that_fit_as_numbers_and_as_texts_are_refused_unless_both_agree(cli):
    answers = ["1", "2", "3"] * 17
    assert dataset(questions(answers, ["1", "2", "3"])).task.answers.tolist() == [0, 1, 2] * 17
    assert cli("audit", questions(answers, ["3", "1", "2"]), "--experiment", "coverage").code == 1


def test_one_misspelt_answer_does_not_turn_texts_into_numbers(cli):
    result = cli(
        "audit", questions(["2", "seven", "10"] * 17 + ["3"], ["2", "seven", "10"]), "--experiment", "coverage"
    )
    assert (result.code, "data.jsonl:52:" in result.err) == (1, True)


def test_minus_one_skips_a_question_unless_it_is_a_choice():
    assert len(dataset(questions(["-1", "-", "A", "B"] * 25, ["x", "y"]))) == 50
    assert dataset(questions(["-1", "7"] * 25, ["7", "-1"])).task.answers.tolist() == [1, 0] * 25


def test_a_map_that_lacks_an_id_or_gives_it_two_writers_is_refused(cli):
    path = write_jsonl("data.jsonl", [{"id": n, "text": "x", "label": n} for n in range(3)])
    Path("short.csv").write_text("id,annotator\n0,a\n1,b\n")
    Path("twice.csv").write_text("id,annotator\n0,a\n1,b\n2,a\n1,c\n")
    short, twice = (cli("audit", path, "--annotators", name) for name in ("short.csv", "twice.csv"))
    assert (short.code, "data.jsonl:3:" in short.err, twice.code, "twice.csv:5:" in twice.err) == (1, True, 1, True)
    assert coverage(cli, path, "--annotators", "short.csv", "--skip-unknown") == (2, 2)


def test_the_terminal_shows_ids_and_paths_as_they_are(cli):
    rows = [{"writer": name, "text": "x", "label": name} for name in ("R&amp;D", "w2")]
    paths = [write_jsonl(name, rows) for name in ("train&copy.jsonl", "test.jsonl")]
    out = cli("audit", *paths, "--experiment", "coverage").out
    assert ("R&amp;D" in out, "train&copy.jsonl" in out) == (True, True)


@pytest.mark.parametrize("other", ["01300", "1\u00a0300"])
def test_an_id_that_a_spreadsheet_may_have_changed_is_pointed_out(cli, other):
    files = [write_jsonl(f"{n}.jsonl", [{"writer": name}]) for n, name in enumerate(["1300", other])]
    assert '"1300"' in cli("audit-overlap", *files).err
