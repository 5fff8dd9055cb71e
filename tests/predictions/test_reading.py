import gzip
import io
import json
import math
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnli_bench.io import sources as decoding
from support import INPUTS, LABELS, write_jsonl

CLEAN = {"a": [0.6, 0.3, 0.1], "b": [0.5, 0.25, 0.25], "c": [0.2, 0.2, 0.6]}
ROWS = [{"uid": uid, "probs": probs} for uid, probs in CLEAN.items()]
CLEAN_JSD = pytest.approx(0.174847, abs=1e-6)


@pytest.fixture
def score(cli):
    def call(content, *flags):
        if not isinstance(content, Path):
            Path("run").write_bytes(content if isinstance(content, bytes) else content.encode())
        path = content if isinstance(content, Path) else "run"
        return cli("score", path, "--gold", INPUTS / "gold.jsonl", "--format", "json", *flags)

    return call


def lines(make):
    return "".join(json.dumps(make(uid, probs)) + "\n" for uid, probs in CLEAN.items())


def table(header, make=lambda uid, p: [uid, *p], separator=","):
    return "\n".join([header, *(separator.join(map(str, make(*row))) for row in CLEAN.items())]) + "\n"


def keyed(names, values):
    return dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        "clean.jsonl",
        "bom-crlf-reversed.jsonl",
        "spreadsheet.csv",
        "pipeline.jsonl",
        "huge-logits.jsonl",
        "counts.jsonl",
    ],
)
def test_sample_files_that_score_as_clean(score, name):
    result = score(INPUTS / name)
    assert [result.value(key) for key in ("jsd", "kl", "accuracy")] == pytest.approx([0.174847, 0.136837, 1], abs=1e-6)
    assert result.json["warnings"] == []


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("percent.jsonl", {"jsd": 0.174847, "kl": 0.136837}, "percentages"),
        ("float32-gold.jsonl", {"jsd": 0}, "too good to be true"),
        ("one-hot.jsonl", {"jsd": 0.340315, "kl": 9.628244}, "% of KL comes from the 1e-15 floor"),
        ("label-not-argmax.jsonl", {"accuracy": 2 / 3}, "predicted_label"),
    ],
)
def test_sample_files_that_score_with_a_warning(score, name, expected, warning):
    result = score(INPUTS / name)
    assert {key: result.value(key) for key in expected} == pytest.approx(expected, abs=1e-6)
    assert warning in result.err
    assert warning in result.json["warnings"][0]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("duplicate.jsonl", ['uid "a"', "lines 1 and 2", 'missing: "b"']),
        ("nan.jsonl", ['nan.jsonl:2: uid "b"']),
        ("all-zero.jsonl", ["all-zero.jsonl:3:"]),
        ("log-probs-as-probs.jsonl", ['name the field "logits"']),
        ("probs-as-logits.jsonl", ["every row", 'Name them "probs"']),
        ("stale-probs.jsonl", ["disagree"]),
        ("cut-short.jsonl", ["cut-short.jsonl:3:", "incomplete"]),
        ("empty.jsonl", ["no predictions"]),
    ],
)
def test_sample_files_that_are_refused(score, name, said):
    result = score(INPUTS / name)
    assert (result.code, result.out) == (1, "")
    assert [words for words in said if words not in result.err] == []


JSONL = lines(lambda uid, p: {"uid": uid, "probs": p})
CSV = table("uid,entailment,neutral,contradiction")
LAYOUTS = {
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped array": json.dumps({"model": "mine", "predictions": ROWS}),
    "lists by uid": json.dumps(CLEAN),
    "labels by uid": json.dumps({uid: keyed("enc", p) for uid, p in CLEAN.items()}, indent=1),
    "rows by uid": json.dumps({uid: {"probs": keyed(LABELS, p)} for uid, p in CLEAN.items()}),
    "nested": json.dumps({"m": {uid: {"uid": uid, "predicted_probabilities": p} for uid, p in CLEAN.items()}}),
    "columns": json.dumps({"uid": list(CLEAN), "probs": list(CLEAN.values())}),
    "pandas columns": json.dumps({"uid": dict(enumerate(CLEAN)), "probs": dict(enumerate(CLEAN.values()))}),
    "other names": lines(
        lambda uid, p: {"pairID": uid, "Probabilities": keyed(["C", "Neutral", "ENTAILMENT"], p[::-1])}
    ),
    "flat": lines(lambda uid, p: {"id": uid, **keyed(LABELS, p)}),
    "gold copied along": lines(
        lambda uid, p: {"uid": uid, "probs": p, "label_dist": [1, 0, 0], "label_count": [5, 0, 0]}
    ),
    "logits beside rounded probs": lines(
        lambda u, p: {"uid": u, "probs": [p[0] + 0.004, *p[1:]], "logits": [*map(math.log, p)]}
    ),
    "nearly normalised": lines(lambda uid, p: {"uid": uid, "probs": [value * 1.015 for value in p]}),
    "line separator in a text": JSONL.replace('"probs"', '"text": "a\u2028b\x85", "probs"'),
    "comment above a document": "// my run\n" + json.dumps({"m": CLEAN}),
    "old Mac line ends": JSONL.replace("\n", "\r"),
    "gzip": gzip.compress(JSONL.encode()),
    "UTF-16": JSONL.encode("utf-16"),
    "UTF-16 without a mark": CSV.encode("utf-16-be"),
    "TSV": table("uid\tE\tN\tC", separator="\t"),
    "pipes": table("uid|e|n|c", separator="|"),
    "spaces": table("uid e n c", separator=" "),
    "Excel's sep line": "sep=;\n" + table("uid;e;n;c", separator=";").replace(".", ","),
    "title": "Results, by id\n\n" + CSV + ",,,\n",
    "pandas index": table(",uid,p_contradiction,p_neutral,p_entailment", lambda uid, p: [7, uid, *p[::-1]]),
    "uid as index": table(",entailment,neutral,contradiction"),
    "logit columns": table("uid,logit_e,logit_n,logit_c", lambda uid, p: [uid, *map(math.log, p)]),
    "percent cells": table("uid,e,n,c", lambda uid, p: [uid, *(f"{value:.0%}" for value in p)]),
    "list cells": table("uid,probs", lambda uid, p: [uid, f'"{p}"']),
    "NumPy cells": table("uid,probs", lambda uid, p: [uid, f"[{p[0]}  {p[1]} {p[2]} ]"]),
    "dict cells": table("uid,probs", lambda uid, p: [uid, f'"{keyed("cne", p[::-1])}"']),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_score(score, layout):
    result = score(LAYOUTS[layout])
    assert (result.value(), result.json["warnings"]) == (CLEAN_JSD, [])


def test_standard_input(score, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CSV.encode()))))
    assert score(Path("-")).value() == CLEAN_JSD


@pytest.mark.parametrize(
    "content",
    [
        lines(lambda uid, p: {"uid": uid, "probs": keyed(["LABEL_1", "LABEL_0", "LABEL_2"], [p[0], p[2], p[1]])}),
        table("uid,0,1,2", lambda uid, p: [uid, p[2], p[0], p[1]]),
        table(",0,1,2", lambda uid, p: [uid, p[2], p[0], p[1]]),
        table("uid,prob_1,prob_2,prob_3", lambda uid, p: [uid, p[2], p[0], p[1]]),
    ],
)
def test_numbered_labels_need_an_order(score, content):
    refused = score(content)
    assert (refused.code, "--label-order" in refused.err) == (1, True)
    assert score(content, "--label-order", "c,e,n").value() == CLEAN_JSD


@pytest.mark.parametrize("order", ["e,n", "e,e,n", "e,n,x", "1,2"])
def test_an_order_must_name_each_label_once(score, order):
    assert score(JSONL, "--label-order", order).code == 2


def test_one_of_several_systems_must_be_picked(score):
    content = json.dumps({"flat": {uid: [1 / 3] * 3 for uid in CLEAN}, "good": CLEAN})
    assert re.search('"flat", "good".*--system', score(content).err)
    assert score(content, "--system", "good").value() == CLEAN_JSD
    assert score(content, "--system", "typo").code == 1


# What each file is refused with: its place, and the value or the flag that the message names.
REFUSED = {
    "a repeated field": (JSONL.replace('"probs"', '"probs": [1, 0, 0], "probs"', 1), 'run:1: .*"probs"'),
    "a repeated label": (JSONL.replace("[0.6, 0.3, 0.1]", '{"e": 0.1, "e": 0.6, "n": 0.3, "c": 0.1}'), 'run:1: .*"e"'),
    "two spellings": (JSONL.replace("[0.6, 0.3, 0.1]", '{"e": 0.6, "Entailment": 0.3, "c": 0.1}'), "run:1: .*Entail"),
    "a repeated uid": ('{\n"a": [1, 0, 0],\n"b": [1, 0, 0],\n"c": [1, 0, 0],\n"a": [0, 1, 0]\n}', 'run:5: uid "a"'),
    "a repeated column": (CSV.replace("neutral", "entailment"), 'run:1: .*"entailment"'),
    "decimal commas among commas": (CSV.replace(".", ","), "run:2: 7"),
    "a pipeline's top label": (
        lines(lambda uid, p: {"uid": uid, "probs": [{"label": "entailment", "score": 0.99}]}),
        "top_k=None",
    ),
    "a confidence": (lines(lambda uid, p: {"uid": uid, "label": "neutral", "score": 0.9}), 'run:1: .*"label"'),
    "one number": (lines(lambda uid, p: {"uid": uid, "score": 0.9}), "run:1: .*UNLI"),
    "a wrong sum": (JSONL.replace("0.3", "0.4"), r"run:1: .*1\.1"),
    "one row of percentages": (JSONL.replace("[0.6, 0.3, 0.1]", "[60, 30, 10]"), "run:1: .*100"),
    "too few values": (JSONL.replace("0.3, 0.1", "0.4"), "run:1: .* 2 "),
    "truth values": (JSONL.replace("[0.6, 0.3, 0.1]", "[true, false, false]"), 'run:1: .*"True"'),
    "infinity": (JSONL.replace("0.3", "1e999"), "run:1: .*infinity"),
    "thousands": (
        table("uid;count_e;count_n;count_c", lambda uid, p: [uid, "1.200", 600, 200], ";"),
        r'run:2: .*"1\.200"',
    ),
    "Python's str": ("\n".join(map(str, ROWS)), r"run:1: .*json\.dumps"),
    "two uids": (json.dumps({"m": {"a": ROWS[1], "b": ROWS[0], "c": ROWS[2]}}), 'run:1: .*"a".*"b"'),
    "other uids": (JSONL.replace('"uid": "', '"uid": "x'), 'run: .*"xa"'),
    "no header": ("a,0.6,0.3,0.1\n", "run:1: .*--columns"),
    "cut gzip": (gzip.compress(JSONL.encode())[:-9], "run: .*gzip"),
    "a workbook": (b"PK\x03\x04...", "run: .*Excel"),
    "a deep row": (JSONL + '{"uid": "d", "x": ' + "[" * 70 + "]" * 70 + "}", "run:4: .*64"),
    "a deep document": ("[" * 100_000, "run:1: .*64"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_wrong_or_ambiguous_is_refused_with_its_cause(score, case):
    content, named = REFUSED[case]
    result = score(content)
    assert (result.code, result.out) == (1, "")
    assert re.search(named, result.err), result.err


def test_the_limit_on_size(score, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 5000)
    assert "MiB" in score(JSONL * 100).err
    assert "MiB" in score(gzip.compress(b" " * 10**6)).err
    assert score(JSONL).value() == CLEAN_JSD


def test_all_problems_come_in_one_run_grouped_and_capped(score):
    rows = [{"uid": f"n{i}", "probs": [math.nan, 0, 1]} for i in range(500)] + [{"probs": [1, 0, 0]}, ROWS[0], ROWS[0]]
    err = score(write_jsonl("run.jsonl", rows)).err
    for words in ("Not finite (500)", "and 495 more", "No uid (1)", "Repeated uid (1)", "Missing items (1)"):
        assert words in err
    assert len(err.splitlines()) < 25


def test_parts_join_but_two_runs_do_not(score):
    rest = write_jsonl("rest.jsonl", ROWS[1:])
    assert score(json.dumps(ROWS[0]), rest).value() == CLEAN_JSD
    assert "dnli-bench compare" in score(JSONL, rest).err
    assert "rest.jsonl:1" in score(JSONL, rest).err
    assert "deep_ensemble" in score(JSONL, "run").err


def test_a_predicted_label_breaks_ties_only(score):
    def accuracy(**more):
        return score(lines(lambda uid, p: {"uid": uid, "counts": [1, 0, 1], **more})).value("accuracy")

    assert (accuracy(), accuracy(predicted_label="c"), accuracy(predicted_label="n")) == pytest.approx(
        (1 / 2, 1 / 3, 1 / 2)
    )


SEEDS = [content if isinstance(content, bytes) else content.encode() for content in (JSONL, CSV, *LAYOUTS.values())]
PIECES = [
    b"",
    b"NaN",
    b"-",
    b"1e308",
    b"1e-320",
    b"9" * 5000,
    b"null",
    b"\\ud800",
    b"[]",
    b"{}",
    b"0",
    b"%",
    b"\xff",
    b"\x00",
]
PIECES += [bytes([character]) for character in b'[]{}",:;\n\t '] + [b'"uid"', b'"logits"', b'"votes"', "²".encode()]


@st.composite
def mutated(draw, seeds):
    content = draw(st.sampled_from(seeds))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(content)))
        content = content[:at] + draw(st.sampled_from(PIECES)) + content[at + draw(st.integers(0, 6)) :]
    return content


def assert_sound(result):
    assert result.code in (0, 1)
    if result.code:
        assert re.search("(?m)^error: ", result.err)
    else:
        assert 0 <= result.value() <= math.sqrt(math.log(2)) + 1e-9
        json.loads(result.out, parse_constant=pytest.fail)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=250)
@given(content=mutated(SEEDS))
def test_no_mutated_predictions_end_in_a_traceback_nan_or_infinity(score, content):
    assert_sound(score(content, "--allow-partial"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150)
@given(content=mutated([*SEEDS, (INPUTS / "gold.jsonl").read_bytes()]))
def test_no_mutated_gold_ends_in_a_traceback_nan_or_infinity(cli, content):
    Path("gold").write_bytes(content)
    assert_sound(cli("score", INPUTS / "clean.jsonl", "--gold", "gold", "--format", "json", "--allow-partial"))
