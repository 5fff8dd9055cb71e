"""Random votes, written down in every layout, are read exactly or refused. With their roles stated they are read."""

import csv
import io
import json
import os
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnli_bench

LABEL_SETS = [
    ("entailment", "neutral", "contradiction"),
    ("entailment", "contradiction"),
    ("yes", "no"),
    ("cat", "dog", "fox"),
    ("1", "2", "3", "4"),
    ("-1", "0", "1"),
    ("0", "0.5", "1"),
]
PEOPLE = ("ada", "bo", "cy", "di", "ed")
MARKS = ("NA", "None", "#DIV/0!", "-", "#N/A", "n/a")
STRAYS = {
    "likes": lambda rng: rng.randrange(9),
    "year": lambda rng: 2020,
    "n": lambda rng: rng.randrange(1, 6),
    "word_count": lambda rng: rng.randrange(30),
    "char_count": lambda rng: rng.randrange(99),
    "confidence": lambda rng: rng.random(),
    "note": lambda rng: rng.choice(["ok", "", "see, above"]),
    "status": lambda rng: rng.choice(["delivered", "returned"]),
    "gold": lambda rng: rng.choice(["yes", "no"]),
    "tags": lambda rng: rng.sample(["a", "b", "c"], 2),
    "id": lambda rng: rng.randrange(10**6),
    "answer": lambda rng: rng.choice(["a few words", "more words"]),
}


def as_csv(rows, separator=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(dict.fromkeys(key for row in rows for key in row)), delimiter=separator)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def keyed_by(key):
    return lambda rows: json.dumps({row[key]: {k: v for k, v in row.items() if k != key} for row in rows}, indent=1)


TABLES = [as_csv, lambda rows: as_csv(rows, ";"), lambda rows: as_csv(rows, "\t"), as_lines, json.dumps, pd.DataFrame]
NESTED = [as_lines, json.dumps]


class Study:
    """Random votes. `votes` is {uid: {annotator: label}}, in which some cells may hold a `mark` for no vote."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.labels, self.mark = rng.choice(LABEL_SETS), rng.choice([None, None, *MARKS])
        fewest = rng.choice([1, 3, 5])
        self.votes = {
            f"u{number}": {who: rng.choice(self.labels) for who in rng.sample(PEOPLE, rng.randint(fewest, 5))}
            for number in range(rng.randint(6, 14))
        }
        self.votes["u0"] = dict(zip(PEOPLE, self.labels * 3, strict=False))  # so that every label is in use
        self.votes["u1"] = dict(zip(PEOPLE, [self.mark or self.labels[0], *self.labels[::-1] * 2], strict=False))
        self.cast = {uid: {w: x for w, x in votes.items() if x != self.mark} for uid, votes in self.votes.items()}

    def items(self, make):
        return [{"uid": uid, **make(votes)} for uid, votes in self.votes.items()]

    def each_vote(self, make, votes=None):
        return [make(uid, who, vote) for uid, each in (votes or self.votes).items() for who, vote in each.items()]

    def each_person(self, name):
        return [{name: who} | {uid: v[who] for uid, v in self.votes.items() if who in v} for who in PEOPLE]

    def counts(self, votes, prefix=""):
        return {prefix + label: list(votes.values()).count(label) for label in self.labels}

    def shares(self, votes, prefix=""):
        counts = self.counts(votes, prefix)
        return {label: count / sum(counts.values()) for label, count in counts.items()}

    def columns(self, prefix=""):
        return "+".join(prefix + label for label in self.labels)


def raters(s, name):
    return s.items(lambda votes: {name(number, who): votes.get(who) for number, who in enumerate(PEOPLE, 1)})


def long_rows(s):
    return s.each_vote(lambda uid, who, vote: {"item": uid, "annotator": who, "label": vote})


def mturk(s, answer):
    def row(uid, who, vote):
        return {"HITId": f"H{uid}", "WorkerId": who, "AssignmentStatus": "Approved", "Input.key": uid} | answer(vote)

    return [*s.each_vote(row, s.cast), row("u0", "spammer", s.labels[0]) | {"AssignmentStatus": "Rejected"}]


def label_studio(s):
    def annotation(who, vote):
        choice = {"from_name": "q", "to_name": "text", "type": "choices", "value": {"choices": [vote]}}
        return {"completed_by": who, "was_cancelled": not vote, "result": [choice] if vote else []}

    return [
        {"id": number, "data": {"uid": uid}, "annotations": [annotation("zed", None), *map(annotation, v, v.values())]}
        for number, (uid, v) in enumerate(s.votes.items())
    ]


def argilla_flat(votes):
    states = ["submitted"] * len(votes) + ["discarded"]
    return {"q.responses": [*votes.values(), "x"], "q.responses.users": [*votes, "zed"], "q.responses.status": states}


def lewidi(s, annotations):
    return s.items(lambda v: {"annotators": ",".join(v), "annotations": annotations(v), "soft_label": s.shares(v)})


MTURK = "item=Input.key,annotator=WorkerId,vote="
# Each layout has its rows, the forms that they are written in, its roles, and what it keeps: "who" or "how many".
LAYOUTS = {
    "counts": (lambda s: s.items(lambda v: {"counts": s.counts(v)}), TABLES, "item=uid,counts=counts", "how many"),
    "sparse counts": (
        lambda s: s.items(lambda v: {"label_counter": dict(Counter(v.values()))}),
        NESTED,
        "item=uid,counts=label_counter",
        "how many",
    ),
    "listed counts": (
        lambda s: s.items(lambda v: {"counts": [*s.counts(v).values()]}),
        TABLES,
        "item=uid,counts=counts",
        "how many",
    ),
    "counts that are called votes": (
        lambda s: s.items(lambda v: {"votes": s.counts(v)}),
        NESTED,
        "item=uid,counts=votes",
        "how many",
    ),
    "count columns": (
        lambda s: s.items(lambda v: s.counts(v, "count_")),
        TABLES,
        "item=uid,counts=count_*",
        "how many",
    ),
    "label columns": (lambda s: s.items(s.counts), TABLES, "item=uid,counts=LABELS", "how many"),
    "label columns and a total": (
        lambda s: s.items(lambda v: s.counts(v) | {"all": sum(s.counts(v).values())}),
        TABLES,
        "item=uid,counts=LABELS",
        "how many",
    ),
    "shares": (lambda s: s.items(lambda v: {"probs": s.shares(v)}), TABLES, "item=uid,probs=probs", ""),
    "share columns": (lambda s: s.items(lambda v: s.shares(v, "prob_")), TABLES, "item=uid,probs=prob_*", ""),
    "names beside shares": (
        lambda s: s.items(lambda v: {"labels": s.labels[::-1], "label_distribution": [*s.shares(v).values()][::-1]}),
        NESTED,
        "item=uid,probs=label_distribution,labels=labels",
        "",
    ),
    "names beside other numbers": (
        lambda s: s.items(lambda v: {"labels": s.labels, "p": [*s.shares(v).values()]}),
        NESTED,
        "item=uid,probs=p,labels=labels",
        "",
    ),
    "vote lists": (lambda s: s.items(lambda v: {"votes": [*v.values()]}), TABLES, "item=uid,votes=votes", "how many"),
    "joined votes": (
        lambda s: s.items(lambda v: {"votes": ";".join(v.values())}),
        TABLES,
        "item=uid,votes=votes",
        "how many",
    ),
    "lists of votes and annotators": (
        lambda s: s.items(lambda v: {"annotator_labels": [*v.values()], "annotators": [*v]}),
        TABLES,
        "item=uid,votes=annotator_labels,annotator=annotators",
        "who",
    ),
    "votes by annotator": (
        lambda s: s.items(lambda v: {"annotations": v}),
        TABLES,
        "item=uid,votes=annotations",
        "who",
    ),
    "votes by uid": (lambda s: s.items(lambda v: {"votes": v}), [keyed_by("uid")], "item=@key,votes=votes", "who"),
    "rater columns": (lambda s: raters(s, lambda n, _: f"Rater {n}"), TABLES, "item=uid,votes=Rater*", "how many"),
    "short rater columns": (
        lambda s: raters(s, lambda n, _: f"a{n}"),
        TABLES,
        "item=uid,votes=a1+a2+a3+a4+a5",
        "how many",
    ),
    "named rater columns": (
        lambda s: raters(s, lambda _, who: who),
        TABLES,
        f"item=uid,votes={'+'.join(PEOPLE)}",
        "who",
    ),
    "a row a vote": (long_rows, TABLES, "item=item,annotator=annotator,vote=label", "who"),
    "a row a vote, copied": (
        lambda s: long_rows(s) + long_rows(s)[:2],
        TABLES,
        "item=item,annotator=annotator,vote=label",
        "who",
    ),
    "a row a label": (
        lambda s: [{"item": u, "label": k, "count": n} for u, v in s.votes.items() for k, n in s.counts(v).items()],
        TABLES,
        "item=item,vote=label,counts=count",
        "how many",
    ),
    "one-hot rows": (
        lambda s: s.each_vote(lambda u, w, x: {"item": u, "rater": w} | {f"is_{k}": int(k == x) for k in s.labels}),
        TABLES,
        "item=item,annotator=rater,vote=is_*",
        "who",
    ),
    "a survey": (lambda s: s.each_person("Respondent"), TABLES, "annotator=Respondent,items=u*", "who"),
    "keyed by annotator": (lambda s: s.each_person("who"), [keyed_by("who")], "annotator=@key,items=u*", "who"),
    "lists of responses": (
        lambda s: s.items(lambda v: {"responses": [{"worker": w, "pick": x} for w, x in v.items()]}),
        TABLES,
        "item=uid,vote=responses.pick,annotator=responses.worker",
        "who",
    ),
    "MTurk": (lambda s: mturk(s, lambda vote: {"Answer.q": vote}), [as_csv], MTURK + "Answer.q", "who"),
    "MTurk's radio buttons": (
        lambda s: mturk(s, lambda vote: {"Answer.taskAnswers": json.dumps([{"q": {k: k == vote for k in s.labels}}])}),
        [as_csv],
        MTURK + "Answer.taskAnswers.q",
        "who",
    ),
    "Label Studio": (label_studio, NESTED, "item=data.uid,votes=annotations", "who"),
    "Argilla, nested": (
        lambda s: s.items(
            lambda v: {"fields": {}, "responses": {"q": [{"user_id": w, "value": x} for w, x in v.items()]}}
        ),
        NESTED,
        "item=uid,votes=responses.q,status=@none",
        "who",
    ),
    "Argilla, flat": (lambda s: s.items(argilla_flat), NESTED, "item=uid,votes=q.responses", "who"),
    "LeWiDi 2023": (lambda s: lewidi(s, lambda v: ",".join(v.values())), [keyed_by("uid")], "item=@key", "who"),
    "LeWiDi 2025": (lambda s: lewidi(s, dict), [keyed_by("uid")], "item=@key", "who"),
}


def written(study, name):
    """Return the study's file in a layout, with stray columns, and its rows and columns shuffled."""
    rng, (make, forms, _, _) = study.rng, LAYOUTS[name]
    rows = make(study)
    for stray in rng.sample(sorted(STRAYS), rng.choice([0, 0, 1, 2])):
        by_row = {}  # so that a copied row stays a copy
        rows = [{stray: by_row.setdefault(repr(row), STRAYS[stray](rng))} | row for row in rows]
    keys = list(dict.fromkeys(key for row in rows for key in row))
    rng.shuffle(keys)
    content = rng.choice(forms)([{key: row[key] for key in keys if key in row} for row in rng.sample(rows, len(rows))])
    if isinstance(content, str):
        Path("gold").write_bytes(content.encode())
        return "gold"
    return content


def check_is_exact(task, study, keeps):
    gold = task.test
    assert (sorted(task.labels), sorted(gold.uids)) == (sorted(study.labels), sorted(study.votes))
    for row, uid in enumerate(gold.uids):
        assert dict(zip(task.labels, gold.human[row], strict=True)) == pytest.approx(study.shares(study.cast[uid]))
        assert not keeps or gold.vote_totals[row] == len(study.cast[uid])
    if keeps == "who":
        votes = zip(gold.votes.item, gold.votes.annotator, gold.votes.label, strict=True)
        found = {(gold.uids[item], gold.votes.annotators[who], task.labels[label]) for item, who, label in votes}
        assert found == set(study.each_vote(lambda *vote: vote, study.cast))


@pytest.mark.parametrize("name", LAYOUTS)
@settings(max_examples=int(os.environ.get("DNLI_BENCH_EXAMPLES", "20")))
@given(seed=st.integers(0, 10**9))
def test_random_votes_are_read_exactly_or_refused_and_read_exactly_once_stated(name, seed):
    study, (_, _, columns, keeps) = Study(seed), LAYOUTS[name]
    file = written(study, name)
    try:
        task = dnli_bench.load_gold(file)
    except dnli_bench.InputError:
        pass
    else:
        check_is_exact(task, study, keeps)
    task = dnli_bench.load_gold(file, columns=columns.replace("LABELS", study.columns()), labels=study.labels)
    check_is_exact(task, study, keeps)
    check_is_exact(dnli_bench.load_gold(file, columns=task.columns, labels=task.labels), study, keeps)


NEED_NO_FLAG = [
    *("counts", "sparse counts", "count columns", "label columns", "label columns and a total", "shares"),
    *("share columns", "names beside shares", "vote lists", "joined votes", "lists of votes and annotators"),
    *("votes by annotator", "votes by uid", "rater columns", "a row a vote", "a row a label", "Label Studio"),
    *("Argilla, flat", "LeWiDi 2023", "LeWiDi 2025"),
]


@pytest.mark.parametrize("name", NEED_NO_FLAG)
def test_a_known_layout_needs_no_flag(name):
    study = next(each for each in map(Study, range(999)) if each.labels == LABEL_SETS[0] and each.mark is None)
    make, forms, _, keeps = LAYOUTS[name]
    Path("gold").write_text(forms[0](make(study)))
    check_is_exact(dnli_bench.load_gold("gold"), study, keeps)
