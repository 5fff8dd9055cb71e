"""Streaming texts from a user's file."""

import gzip
import io
import json
import sys
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

from dnli_bench import InputError
from dnli_bench.data.texts import stream_texts
from dnli_bench.io.files import streamed_file
from support import write_jsonl

LONG = "on and " * 150 + "on"
PAIRS = pd.DataFrame({"Sentence1": [f'Café "{n}",\nopen' for n in range(300)], "Sentence2": LONG})
FORMS = {
    "JSON Lines": PAIRS.to_json(orient="records", lines=True, force_ascii=False).encode(),
    "JSON": PAIRS.to_json(orient="records", indent=1).encode(),
    "CSV": PAIRS.to_csv(index=False).encode("utf-8-sig"),
    "gzip": gzip.compress(PAIRS.to_csv(index=False, sep=";").encode()),
    "UTF-16": PAIRS.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16BE": ("\ufeff" + PAIRS.to_csv(index=False)).encode("utf-16-be"),
    "UTF-32 with no mark": PAIRS.to_csv(index=False).encode("utf-32-le"),
    "Parquet": PAIRS.to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_numbered_rows(form, monkeypatch):
    Path("rows").write_bytes(FORMS[form])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS[form])))
    expected = [(str(number + 1), tuple(pair)) for number, pair in enumerate(PAIRS.to_numpy())]
    for path in ("rows", "-"):
        assert [(row.uid, row.texts) for row in stream_texts(path)] == expected


def test_rows_keep_their_own_uids_and_kinds_of_text():
    story = dict(zip(("obs1", "obs2", "hyp1", "hyp2"), "abcd", strict=True))
    write_jsonl(
        "rows", [{"id": 7, "task": "t", "premise": "p", "hypothesis": "h"}, {"id": 8, **story}, {"id": 9, "text": ""}]
    )
    rows = stream_texts("rows")
    assert [(row.uid, row.task, row.texts) for row in (next(rows), next(rows))] == [
        ("7", "t", ("p", "h")),
        ("8", None, tuple("abcd")),
    ]
    with pytest.raises(InputError, match="rows:3"):
        next(rows)


@pytest.mark.parametrize("line", [f'{{"a": "One", "b": "{LONG}"}}\n', f"One,{LONG}\n"], ids=["JSON", "CSV"])
def test_memory_does_not_grow_with_the_file(line):
    def peak(rows):
        Path("rows").write_text("a,b\n" * ("{" not in line) + line * rows)
        tracemalloc.start()
        assert sum(1 for _ in stream_texts("rows", ["premise=a,hypothesis=b"])) == rows
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(500)
    assert peak(7000) < peak(2500) + 10_000  # both files fill the read buffers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("shift", range(4))
def test_a_letter_at_the_edge_of_the_sample_does_not_change_the_encoding(capsys, encoding, shift):
    texts = ["a" * shift + "é猫😀" * 40_000, "b"]
    Path("rows").write_text(json.dumps([{"text": text} for text in texts], ensure_ascii=False), encoding)
    assert ([row.texts[0] for row in stream_texts("rows")], capsys.readouterr().err) == (texts, "")


def test_windows_1252_is_refused_with_the_line_of_its_first_accent():
    Path("rows").write_text("text,n\n" + f"{LONG},1\n" * 1000 + "café,2\n", "cp1252")
    with pytest.raises(InputError, match=r"rows:1002: .*UTF-8"):
        list(stream_texts("rows"))


@pytest.mark.parametrize("content", ['text\n"One, two."\nThree; four\n', "Text\nOne, two.\nThree; four\n"])
def test_a_table_may_have_one_column(content):
    Path("rows").write_text(content)
    assert [row.texts for row in stream_texts("rows")] == [("One, two.",), ("Three; four",)]


def test_a_repeated_uid_is_refused_with_a_flag_that_numbers_the_rows():
    Path("rows").write_text("id,text\na,one\nb,two\na,three\n")
    with pytest.raises(InputError, match=r'rows:4: .*"a".*uid=@row'):
        list(stream_texts("rows"))
    assert [row.uid for row in stream_texts("rows", ["uid=@row"])] == ["1", "2", "3"]


def test_an_unfinished_output_has_no_file_that_a_killed_run_could_leave():
    with streamed_file(Path("out/run.jsonl")) as stream:
        stream.write(b"row")
        assert list(Path("out").iterdir()) == []
    assert [(path.name, path.read_bytes()) for path in Path("out").iterdir()] == [("run.jsonl", b"row")]
