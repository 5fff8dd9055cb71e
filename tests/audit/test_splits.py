import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from audit.made_up import planted, write_csv
from support import read_jsonl, write_jsonl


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
    assert cli("audit-split", "data.csv", "--annotator", "who", "-o", "out").code == 0
    written = [
        list(csv.reader(path.read_text().splitlines(keepends=True), delimiter=";"))
        for path in Path("out").glob("[!.]*")
    ]
    assert sorted(row for table in written for row in table[1:]) == sorted(rows)
    assert [table[0] for table in written] == [["who", "body", "stars"]] * 3


@pytest.mark.parametrize(
    ("encoding", "mark", "end"),
    [
        ("utf-8", "\ufeff", "\r\n"),
        ("utf-16-le", "\ufeff", "\r\n"),
        ("utf-16-be", "\ufeff", "\n"),
        ("utf-8", "", "\r"),
    ],
)
@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_rows_are_copied_byte_for_byte(cli, encoding, mark, end, suffix):
    header, row = (
        ("writer,text" + end, 'W{},"café ½\nœuf {}" '.strip())
        if suffix == ".csv"
        else ("", ' {{"writer": "W{}",  "text": "café œuf {}"}} ')
    )
    rows = [row.format(number % 2, number) + end for number in range(6)]
    Path(f"data{suffix}").write_bytes((mark + header + "".join(rows)).removesuffix(end).encode(encoding))
    assert cli("audit-split", f"data{suffix}", "--sizes", "50,0,50", "-o", "out").code == 0
    expected = {(mark + header + "".join(rows[writer::2])).encode(encoding) for writer in range(2)}
    assert {path.read_bytes() for path in Path("out").glob("[!.]*")} == expected


def test_files_in_different_encodings_lose_no_letter(cli):
    Path("a.csv").write_bytes("writer,text\nW1,café au lait\n".encode("utf-16"))
    Path("b.csv").write_bytes("writer,text\nW2,łódź\n".encode())
    assert "written as UTF-8" in cli("audit-split", "a.csv", "b.csv", "--sizes", "50,0,50", "-o", "out").err
    assert {path.read_text("utf-8").splitlines()[1] for path in Path("out").glob("[!.]*")} == {
        "W1,café au lait",
        "W2,łódź",
    }


def test_an_array_and_parquet_are_split_into_their_own_kind(cli):
    import pyarrow.parquet

    rows = planted(writers=6, each=5)
    Path("data.json").write_text(json.dumps(rows, indent=1))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([rows[0] | {"WorkerId": None}, *rows]), "data.parquet")
    assert [cli("audit-split", f"data.{kind}", "-o", kind, "--skip-unknown").code for kind in ("json", "parquet")] == [
        0,
        0,
    ]
    parts = [json.loads(Path(f"json/{part}.json").read_text()) for part in ("train", "dev", "test")]
    assert sorted(itertools.chain(*parts), key=rows.index) == rows
    assert [
        pyarrow.parquet.read_table(f"parquet/{part}.parquet").to_pylist() for part in ("train", "dev", "test")
    ] == parts


def test_no_part_of_an_earlier_split_is_left(cli):
    path = write_jsonl("data.jsonl", planted(writers=6, each=5))
    assert cli("audit-split", path, "-o", "out").code == 0
    Path("out/dev.csv").write_text("someone else's")
    err = cli("audit-split", path, "--sizes", "80,0,20", "-o", "out", "--force").err
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["dev.csv", "test.jsonl", "train.jsonl"]
    assert ("dev.csv" in err, Path("out/dev.csv").read_text()) == (True, "someone else's")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("data", ["out/train.jsonl", "link.jsonl"])
def test_a_part_that_is_split_again_is_not_lost(cli, data):
    assert cli("audit-split", write_jsonl("data.jsonl", planted(each=5)), "-o", "out").code == 0
    Path("link.jsonl").hardlink_to("out/train.jsonl")
    before = contents("out")
    assert (cli("audit-split", data, "-o", "out", "--force").code, contents("out")) == (1, before)


@pytest.mark.parametrize("is_edited_part", [False, True])
def test_force_replaces_no_file_of_the_users(cli, is_edited_part):
    path = write_jsonl("data.jsonl", planted(writers=6, each=5))
    if is_edited_part:
        assert cli("audit-split", path, "-o", "out").code == 0
    write_jsonl("out/dev.jsonl", [{"mine": 1}])
    before, result = contents("out"), cli("audit-split", path, "--sizes", "80,0,20", "-o", "out", "--force")
    assert (result.code, "dev.jsonl" in result.err, contents("out")) == (1, True, before)


def test_a_split_may_be_written_into_the_working_directory(cli):
    assert cli("audit-split", write_jsonl("data.jsonl", planted(writers=6, each=5)), "-o", ".").code == 0
    assert sum(len(read_jsonl(f"{part}.jsonl")) for part in ("train", "dev", "test")) == len(read_jsonl("data.jsonl"))


def overlap(cli, train, test, *flags):
    files = [write_jsonl(name, rows) for name, rows in (("train.jsonl", train), ("test.jsonl", test))]
    result = cli("audit-overlap", *files, "--format", "json", *flags)
    (found,) = json.loads(result.out)["overlaps"]
    return result.code, found["shared_examples"], found["repeated_examples"]


@pytest.mark.parametrize(
    ("text", "repeats"),
    [
        ("A DOG runs. 🙂", 1),
        ("a  dog\truns 🙂", 1),
        ("A dog, runs! 🙂", 1),
        ("A dog runs. 🙁", 0),
        ("A dóg runs. 🙂", 0),
    ],
)
def test_texts_are_the_same_if_only_case_spacing_and_punctuation_differ(cli, text, repeats):
    train, test = [{"writer": "a", "text": "A dog runs. 🙂"}], [{"writer": "b", "text": text}]
    assert overlap(cli, train, test) == (repeats, 0, repeats)
    assert overlap(cli, train, test, "--writers-only") == (0, 0, None)


def test_an_example_is_all_of_its_texts_and_choices(cli):
    question = {"question": "Which is true?", "A": "yes"}
    train, test = (
        [question | {"writer": "a", "B": "no"}],
        [question | {"writer": "b", "B": b} for b in ("No.", "never")],
    )
    assert overlap(cli, train, test) == (1, 0, 1)
    assert overlap(cli, train, test, "--max-overlap", 0.5) == (0, 0, 1)


def test_texts_in_a_column_of_another_name_are_compared_once_it_is_stated(cli):
    train, test = [{"writer": "a", "blurb": "Fine"}], [{"writer": "b", "blurb": "fine"}]
    assert (overlap(cli, train, test), overlap(cli, train, test, "--text", "blurb")) == ((0, 0, None), (1, 0, 1))


def test_ids_that_differ_only_in_case_are_one_writer(cli):
    assert overlap(cli, [{"writer": "a1b2"}], [{"writer": "A1B2"}]) == (1, 1, None)


def test_a_split_leaves_out_the_rows_that_repeat_a_later_parts_texts(cli):
    rows = [{"writer": f"w{n % 3}", "text": f"own {n}"} for n in range(27)]
    path = write_jsonl("data.jsonl", rows + [{"writer": f"W{n}", "text": "Same" + "!" * n} for n in range(3)])
    assert "2 rows" in cli("audit-split", path, "--sizes", "1,1,1", "-o", "out").err
    parts = [f"out/{part}.jsonl" for part in ("train", "dev", "test")]
    assert ([len(read_jsonl(part)) for part in parts], cli("audit-overlap", *parts).code) == ([9, 9, 10], 0)
    assert cli("audit-split", path, "--sizes", "1,1,1", "-o", "out", "--force", "--writers-only").code == 0
    assert [len(read_jsonl(part)) for part in parts] == [10, 10, 10]


def test_a_split_that_would_leave_a_part_empty_is_refused(cli):
    result = cli(
        "audit-split", write_jsonl("data.jsonl", [{"writer": n, "text": "same"} for n in range(9)]), "-o", "out"
    )
    assert (result.code, "--writers-only" in result.err, Path("out").exists()) == (1, True, False)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 60), min_size=3, max_size=40), st.integers(0, 99))
def test_every_part_gets_a_writer_and_misses_by_less_than_the_largest(cli, counts, seed):
    rows = [{"writer": f"W{writer}"} for writer, count in enumerate(counts) for _ in range(count)]
    path = write_jsonl("data.jsonl", rows)
    assert cli("audit-split", path, "--sizes", "70,10,20", "--seed", seed, "-o", "out", "--force").code == 0
    train, dev, test = (len(read_jsonl(f"out/{part}.jsonl")) for part in ("train", "dev", "test"))
    assert (train + dev + test, min(train, dev, test) > 0) == (len(rows), True)
    assert max(abs(dev - 0.1 * len(rows)), abs(test - 0.2 * len(rows))) <= max(counts)
