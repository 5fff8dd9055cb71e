"""One table of votes gives one score, however it is written down."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import distance

import dnli_bench

LABEL_SETS = [("entailment", "neutral", "contradiction"), ("yes", "no"), ("1", "2", "3", "4"), ("-1", "0", "1")]
PEOPLE = ("ada", "bo", "cy", "di", "ed")


def as_csv(rows, separator=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(key for row in rows for key in row)), delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_parquet(rows):
    return pd.DataFrame(rows).to_parquet()


class Table:
    """`votes` is {uid: {annotator: label}}."""

    def __init__(self, labels, votes):
        self.labels, self.votes = labels, votes

    def items(self, make):
        return [{"uid": uid, **make(votes)} for uid, votes in self.votes.items()]

    def each_vote(self, make):
        """By annotator, so that an item's rows lie apart."""
        found = sorted((who, uid, vote) for uid, votes in self.votes.items() for who, vote in votes.items())
        return [make(number, uid, who, vote) for number, (who, uid, vote) in enumerate(found)]

    def counts(self, votes):
        return {label: list(votes.values()).count(label) for label in self.labels}

    def shares(self, votes):
        return {label: count / len(votes) for label, count in self.counts(votes).items()}


def long_rows(t):
    return t.each_vote(lambda n, uid, who, vote: {"id": n, "item": uid, "annotator": who, "label": vote})


def mturk(t, answer):
    rows = t.each_vote(
        lambda n, uid, who, vote: {
            "HITId": f"H{uid}",
            "WorkerId": who,
            "AssignmentStatus": "Approved",
            "Input.key": uid,
            "Input.text": f'about "{uid}", twice\nover',
            **answer(vote),
        }
    )
    return as_csv([*rows, rows[0] | {"WorkerId": "spammer", "AssignmentStatus": "Rejected"}])


def label_studio(t):
    def annotation(who, vote, cancelled=False):
        choice = {"from_name": "q", "to_name": "text", "type": "choices", "value": {"choices": [vote]}}
        return {"completed_by": PEOPLE.index(who), "was_cancelled": cancelled, "result": [] if cancelled else [choice]}

    return json.dumps(
        [
            {
                "id": 100 + number,
                "data": {"uid": uid, "text": uid},
                "annotations": [annotation("ed", None, True), *(annotation(*vote) for vote in votes.items())],
                "predictions": [],
            }
            for number, (uid, votes) in enumerate(t.votes.items())
        ]
    )


def responses(t, votes):
    given = [{"user_id": who, "value": vote, "status": "submitted"} for who, vote in votes.items()]
    return [*given, {"user_id": "zed", "value": t.labels[0], "status": "discarded"}]


def lewidi(t, annotations):
    rows = {uid: {"text": uid, "annotations": annotations(v), "soft_label": t.shares(v)} for uid, v in t.votes.items()}
    return json.dumps(rows, indent=2)


def raters(t, name):
    return t.items(lambda votes: {name(number, who): votes.get(who) for number, who in enumerate(PEOPLE, 1)})


MTURK = "item=Input.key,annotator=WorkerId,vote="
LAYOUTS = {
    "counts": (lambda t: as_lines(t.items(lambda v: {"counts": t.counts(v)})), None),
    "sparse counts": (lambda t: as_lines(t.items(lambda v: {"label_counter": Counter(v.values())})), None),
    "null counts": (
        lambda t: as_lines(t.items(lambda v: {"counts": {k: n or None for k, n in t.counts(v).items()}})),
        None,
    ),
    "count columns": (
        lambda t: as_csv(t.items(lambda v: {f"count_{k}": n or "" for k, n in t.counts(v).items()})),
        None,
    ),
    "label columns": (lambda t: as_csv(t.items(lambda v: t.counts(v) | {"total": len(v), "note": "ok"}), ";"), None),
    "shares": (lambda t: as_lines(t.items(lambda v: {"probs": t.shares(v)})), None),
    "names beside shares": (
        lambda t: as_lines(t.items(lambda v: {"labels": t.labels[::-1], "p": [*t.shares(v).values()][::-1]})),
        None,
    ),
    "names beside counts": (
        lambda t: as_csv(
            t.items(lambda v: {"labels": [*Counter(v.values())], "counts": [*Counter(v.values()).values()]})
        ),
        "counts=counts,labels=labels",
    ),
    "vote lists": (lambda t: as_lines(t.items(lambda v: {"votes": [*v.values(), None]})), None),
    "vote lists in cells": (lambda t: as_csv(t.items(lambda v: {"annotator_labels": [*v.values()]})), None),
    "joined votes": (lambda t: as_csv(t.items(lambda v: {"votes": ";".join(v.values())})), None),
    "votes by uid": (lambda t: json.dumps({uid: {"votes": [*v.values()]} for uid, v in t.votes.items()}), None),
    "map of annotators": (lambda t: as_lines(t.items(lambda v: {"crowd": v})), "votes=crowd"),
    "map of numbered annotators": (
        lambda t: as_lines(t.items(lambda v: {"annotations": {f"Ann{PEOPLE.index(w)}": x for w, x in v.items()}})),
        None,
    ),
    "rater columns": (lambda t: as_csv(raters(t, lambda n, who: f"Rater {n}")), None),
    "rater columns by name": (lambda t: as_csv(raters(t, lambda n, who: who), "\t"), f"votes={'+'.join(PEOPLE)}"),
    "rater columns in Parquet": (lambda t: as_parquet(raters(t, lambda n, who: f"annotator_{n}_response")), None),
    "a row a vote": (lambda t: as_csv(long_rows(t)), None),
    "a row a vote in Parquet": (lambda t: as_parquet(long_rows(t)), None),
    "a row a vote, by pandas": (lambda t: pd.DataFrame(long_rows(t)).to_json(), None),
    "a row a vote, split by pandas": (lambda t: pd.DataFrame(long_rows(t)).to_json(orient="split"), None),
    "a row a vote, no header": (lambda t: as_csv(long_rows(t)).partition("\n")[2], "item=2,annotator=3,vote=4"),
    "a row a label": (
        lambda t: as_csv(
            [{"item": u, "label": k, "count": n} for u, v in t.votes.items() for k, n in t.counts(v).items()]
        ),
        None,
    ),
    "MTurk": (lambda t: mturk(t, lambda vote: {"Answer.q": vote}), MTURK + "Answer.q"),
    "MTurk's radio buttons": (
        lambda t: mturk(t, lambda vote: {"Answer.taskAnswers": json.dumps([{"q": {k: k == vote for k in t.labels}}])}),
        MTURK + "Answer.taskAnswers.q",
    ),
    "Prolific": (
        lambda t: as_csv(t.each_vote(lambda n, u, who, vote: {"Participant id": who, "stim": u, "Response": vote})),
        "item=stim",
    ),
    "Label Studio": (label_studio, None),
    "Label Studio by path": (label_studio, "item=data.uid,votes=annotations.result.value.choices"),
    "Argilla": (lambda t: json.dumps(t.items(lambda v: {"responses": {"q": responses(t, v)}})), None),
    "Argilla, flat": (
        lambda t: as_parquet(
            t.items(
                lambda v: {
                    "q.responses": [each["value"] for each in responses(t, v)],
                    "q.responses.status": [each["status"] for each in responses(t, v)],
                }
            )
        ),
        None,
    ),
    "Argilla 1": (lambda t: as_lines(t.items(lambda v: {"q": responses(t, v)})), "votes=q"),
    "LeWiDi 2023": (lambda t: lewidi(t, lambda v: ",".join(v.values())), None),
    "LeWiDi 2025": (lambda t: lewidi(t, lambda v: v), None),
}


@st.composite
def tables(draw):
    """The first two items show that every label is in use, and that people can agree."""
    labels = draw(st.sampled_from(LABEL_SETS))
    item = st.dictionaries(st.sampled_from(PEOPLE), st.sampled_from(labels), min_size=1)
    votes = [
        dict(zip(PEOPLE, labels, strict=False)),
        dict.fromkeys(PEOPLE, labels[0]),
        *draw(st.lists(item, max_size=8)),
    ]
    return Table(labels, {f"u{number}": each for number, each in enumerate(votes)})


@settings(max_examples=8)
@given(tables())
def test_one_table_of_votes_gets_one_score_in_every_layout_whether_recognised_or_stated_in_full(table):
    rng = np.random.default_rng(0)
    run = {uid: dict(zip(table.labels, rng.dirichlet([1] * len(table.labels)), strict=True)) for uid in table.votes}
    jsd = np.mean(
        [distance.jensenshannon([*table.counts(v).values()], [*run[u].values()]) for u, v in table.votes.items()]
    )
    for name, (write, columns) in LAYOUTS.items():
        content = write(table)
        Path("gold").write_bytes(content if isinstance(content, bytes) else content.encode())
        gold = dnli_bench.load_gold("gold", columns=columns)
        assert dnli_bench.score(run, gold).tasks["custom"].metrics["jsd"].value == pytest.approx(jsd, abs=1e-12), name
        if "shares" not in name:
            assert gold.test.vote_totals.tolist() == list(map(len, table.votes.values())), name
        restated = dnli_bench.load_gold("gold", columns=gold.layout.columns())
        assert (restated.read, restated.test.human.tolist()) == (gold.read, gold.test.human.tolist()), name
