import csv
import itertools
import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from audit.made_up import planted, write_csv
from dnli_bench.audit.splitting import assign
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
    assert "miss those asked for" in cli("audit-split", "data.csv", "--annotator", "who", "-o", "out").err
    written = [
        list(csv.reader(path.read_text().splitlines(keepends=True), delimiter=";")) for path in Path("out").iterdir()
    ]
    assert sorted(row for table in written for row in table[1:]) == sorted(rows)
    assert [table[0] for table in written] == [["who", "body", "stars"]] * 3


@pytest.mark.parametrize(
    ("encoding", "mark", "end"),
    [
        ("cp1252", "", "\r\n"),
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
    assert {path.read_bytes() for path in Path("out").iterdir()} == expected


def test_files_in_different_encodings_lose_no_letter(cli):
    Path("a.csv").write_bytes("writer,text\nW1,café au lait\n".encode("cp1252"))
    Path("b.csv").write_bytes("writer,text\nW2,łódź\n".encode())
    assert "written as UTF-8" in cli("audit-split", "a.csv", "b.csv", "--sizes", "50,0,50", "-o", "out").err
    assert {path.read_text("utf-8").splitlines()[1] for path in Path("out").iterdir()} == {"W1,café au lait", "W2,łódź"}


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
    assert sorted(path.name for path in Path("out").iterdir()) == ["dev.csv", "test.jsonl", "train.jsonl"]
    assert ("dev.jsonl: removed" in err, "dev.csv: is no part of this split" in err) == (True, True)


def test_an_input_is_never_removed_as_stale(cli):
    path = write_jsonl("out/dev.jsonl", planted(writers=6, each=5))
    result = cli("audit-split", path, "--sizes", "80,0,20", "-o", "out", "--force")
    assert (result.code, path.exists(), "is also an input" in result.err) == (1, True, True)


@given(st.lists(st.integers(1, 60), min_size=3, max_size=40), st.integers(0, 99))
def test_every_part_gets_a_writer_and_misses_by_less_than_the_largest(counts, seed):
    names = [f"W{writer}" for writer, count in enumerate(counts) for _ in range(count)]
    part_of = assign(names, {"train": 0.7, "dev": 0.1, "test": 0.2}, seed)
    sizes = Counter(part_of[name] for name in names)
    assert set(sizes) == {"train", "dev", "test"}
    assert max(abs(sizes["dev"] - 0.1 * len(names)), abs(sizes["test"] - 0.2 * len(names))) <= max(counts)
