"""Streaming texts from a user's file."""

import gzip
import io
import sys
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

from dnli_bench import InputError
from dnli_bench.records import streaming
from dnli_bench.tasks.texts import stream_texts
from support import write_jsonl

PAIRS = pd.DataFrame({"Sentence1": [f'Café "{n}",\nopen' for n in range(300)], "Sentence2": "It is"})
FORMS = {
    "JSON Lines": PAIRS.to_json(orient="records", lines=True, force_ascii=False).encode(),
    "JSON": PAIRS.to_json(orient="records", indent=1).encode(),
    "CSV": PAIRS.to_csv(index=False).encode("utf-8-sig"),
    "gzip": gzip.compress(PAIRS.to_csv(index=False, sep=";").encode("cp1252")),
    "UTF-16": PAIRS.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "Parquet": PAIRS.to_parquet(),
}


@pytest.fixture(autouse=True)
def small_head(monkeypatch):
    monkeypatch.setattr(streaming, "_HEAD", 2000)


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
    with pytest.raises(InputError, match="rows:3: its text holds no text"):
        next(rows)


@pytest.mark.parametrize("line", ['{"a": "One", "b": "Two"}\n', "One,Two\n"])
def test_memory_does_not_grow_with_the_file(line):
    def peak(rows):
        Path("rows").write_text("a,b\n" * ("{" not in line) + line * rows)
        tracemalloc.start()
        assert sum(1 for _ in stream_texts("rows", ["premise=a,hypothesis=b"])) == rows
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    peak(500)
    assert peak(5000) < peak(500) + 10_000
