"""Gold in which a vote may name several labels, against the same votes as one yes-or-no task for each label."""

import json
from pathlib import Path

import numpy as np
import pytest

import dnli_bench

LABELS = ["anger", "fear", "joy"]
PEOPLE = ["Ann1", "Ann2", "Ann3"]
RNG = np.random.default_rng(0)
CAST = (RNG.random((40, 3, 3)) < RNG.random((40, 1, 3))).astype(int)  # (items, annotators, labels)
CAST[0] = 0
PROBS = 0.3 * CAST.mean(axis=1) + 0.7 * RNG.random((40, 3))
UIDS = [f"i{number:02}" for number in range(40)]
VOTES = [
    (uid, who, ticks) for uid, item in zip(UIDS, CAST, strict=True) for who, ticks in zip(PEOPLE, item, strict=True)
]


def named(ticks):
    return [label for label, tick in zip(LABELS, ticks, strict=True) if tick]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def by_item(spelt):
    return lines({"uid": uid, "votes": spelt(item)} for uid, item in zip(UIDS, CAST, strict=True))


COLUMNS = "id,rater,anger,fear,joy\n" + "".join(
    f"{uid},{who},{','.join(map(str, ticks))}\n" for uid, who, ticks in VOTES
)
LAYOUTS = {
    "lists": (by_item(lambda item: list(map(named, item))), []),
    "by annotator": (by_item(lambda item: dict(zip(PEOPLE, map(named, item), strict=True))), []),
    "a list a row": (lines({"id": uid, "rater": who, "labels": named(ticks)} for uid, who, ticks in VOTES), []),
    "joined": ("id,rater,label\n" + "".join(f'{u},{w},"{",".join(named(t)) or "[]"}"\n' for u, w, t in VOTES), []),
    "stated columns": (COLUMNS, ["--gold-columns", "vote=anger+fear+joy"]),
    "columns of the labels": (COLUMNS, ["--gold-labels", "anger,fear,joy"]),
}


@pytest.fixture
def gold():
    Path("gold.txt").write_text(LAYOUTS["by annotator"][0])
    rows = ({"uid": uid, "probs": dict(zip(LABELS, row, strict=True))} for uid, row in zip(UIDS, PROBS, strict=True))
    Path("run.jsonl").write_text(lines(rows))
    return ["--gold", "gold.txt", "--multi-label"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_with_the_flag_and_refused_without(cli, gold, layout):
    text, flags = LAYOUTS[layout]
    Path("gold.txt").write_text(text)
    found = cli("score", "run.jsonl", *gold, *flags, "--format", "json")
    assert found.value("tvd") == pytest.approx(np.abs(PROBS - CAST.mean(axis=1)).mean())
    refused = cli("score", "run.jsonl", *gold[:2], *flags)
    assert refused.code == 1
    assert "--multi-label" in refused.err
    assert cli("tasks", "new", "t", *gold, *flags).code == 0
    assert dnli_bench.load_task("t.toml").test.human == pytest.approx(CAST.mean(axis=1))


def test_every_metric_is_the_mean_over_the_labels_own_tasks(gold):
    whole = dnli_bench.score("run.jsonl", dnli_bench.load_gold("gold.txt", multi_label=True)).tasks["custom"]
    parts = []
    for yes, probs in zip(CAST.sum(axis=1).T, PROBS.T, strict=True):
        Path("one.csv").write_text(
            "uid,no,yes\n" + "".join(f"{u},{3 - n},{n}\n" for u, n in zip(UIDS, yes, strict=True))
        )
        run = dnli_bench.Predictions.from_arrays(UIDS, probs=np.column_stack([1 - probs, probs]))
        parts.append(dnli_bench.score(run, dnli_bench.load_gold("one.csv")).tasks["custom"])
    assert whole.metrics.keys() == parts[0].metrics.keys() - {"entropy_correlation"}
    for key, figure in whole.metrics.items():
        assert figure.value == pytest.approx(np.mean([part.metrics[key].value for part in parts]))
    assert whole.vote_noise.kl == pytest.approx(np.mean([part.vote_noise.kl for part in parts]))


def test_intervals_resample_items_so_a_copied_label_adds_no_certainty():
    def interval(labels):
        votes = [[labels * int(tick) for tick in item] for item in CAST[:, :, 0]]
        Path("gold.jsonl").write_text(lines({"uid": uid, "votes": each} for uid, each in zip(UIDS, votes, strict=True)))
        task = dnli_bench.load_gold("gold.jsonl", labels=labels, multi_label=True)
        logits = np.log(PROBS / (1 - PROBS))[:, [0] * len(labels)]
        run = dnli_bench.Predictions.from_arrays(UIDS, logits=logits, multi_label=True)
        return dnli_bench.score(run, task).tasks["custom"].metrics["tvd"]

    assert interval(list("abcdefgh")).ci == pytest.approx(interval(list("ab")).ci)
    assert interval(list("ab")).value == pytest.approx(np.abs(PROBS - CAST.mean(axis=1))[:, 0].mean())


def test_an_annotators_error_is_the_share_of_labels_that_differ(cli, gold):
    votes = {"Ann1": [], "Ann2": "anger,joy", "Ann3": ["fear"]}
    Path("run.jsonl").write_text(lines({"uid": uid, "votes": votes} for uid in UIDS))
    found = cli("score", "run.jsonl", *gold, "--format", "json", "--per-item", "items.csv")
    assert found.value("annotator_error") == pytest.approx((np.array([[0, 0, 0], [1, 0, 1], [0, 1, 0]]) != CAST).mean())
    assert found.value("tvd") == pytest.approx(np.abs(1 / 3 - CAST.mean(axis=1)).mean())


def test_dropped_votes_are_not_votes_for_no_label():
    votes = {"Ann1": ["joy", "spam"], "Ann2": ["spam"], "Ann3": [], "Ann4": ["fear"], "Ann5": None}
    Path("gold.jsonl").write_text(lines([{"uid": "a", "votes": votes}]))
    options = {"labels": LABELS, "drop_votes": "spam", "drop_annotators": "Ann4"}
    assert dnli_bench.load_gold("gold.jsonl", multi_label=True, **options).test.human.tolist() == [[0, 0, 0.5]]


@pytest.mark.parametrize(
    "text",
    [
        "id,rater,label\na,kim,joy\na,lee,\nb,kim,fear\n",
        'id,votes\na,"joy,fear"\nb,"joy,joy"\n',
        "id,count_a,count_b\nx,1,2\n",
    ],
)
def test_gold_that_is_in_doubt_is_refused(text):
    Path("gold.csv").write_text(text)
    with pytest.raises(dnli_bench.InputError, match=r"gold\.csv"):
        dnli_bench.load_gold("gold.csv", multi_label=True)


@pytest.mark.parametrize(
    "row",
    [
        {"probs": [0.1, 0.2, 0.3]},
        {"probs": dict.fromkeys(LABELS, 2)},
        {"probs": {"joy": 1}},
        {"label": "joy"},
        {"counts": {"joy": 2}},
        {"votes": {"joy": 2}},
    ],
)
def test_predictions_that_are_not_each_labels_probability_are_refused(cli, gold, row):
    Path("run.jsonl").write_text(lines({"uid": uid, **row} for uid in UIDS))
    assert cli("score", "run.jsonl", *gold).code == 1


@pytest.mark.parametrize(
    "command",
    [
        "report run.jsonl",
        "judge run.jsonl",
        "annotators",
        "score run.jsonl --by label",
        "score run.jsonl --ordinal",
        "baseline recalibration --from run.jsonl",
        "tasks describe --votes 3",
    ],
)
def test_what_needs_one_label_a_vote_says_so(cli, gold, command):
    found = cli(*command.split(), *gold)
    assert (found.code, found.out) == (2, "")
    assert "multi-label" in found.err


def test_the_description_counts_votes_and_not_labels(cli, gold):
    found = cli("tasks", "describe", *gold, "--format", "json").json["tasks"]["custom"]
    assert (found["items"], found["votes"], found["annotators"]) == (40, 120, 3)
    assert found["unanimous"] == np.mean([(item == item[0]).all() for item in CAST])
    assert list(found["shares"].values()) == pytest.approx(CAST.mean(axis=(0, 1)))


def test_a_board_holds_each_labels_probability(cli, gold):
    cli("tasks", "new", "t", *gold, "--metric", "tvd")
    assert cli("submit", "run.jsonl", "--name", "mine", "--track", "no-soft-labels", "--task", "t.toml").code == 0
    assert cli("leaderboard", "--task", "t.toml").code == 0
    board, human = json.loads(Path("leaderboard/results.json").read_text()), CAST.mean(axis=1)
    assert board["entries"][0]["tasks"]["t"]["metrics"]["tvd"]["value"] == round(np.abs(PROBS - human).mean(), 4)
    assert board["references"]["t"]["chance"]["tvd"]["value"] == round(np.abs(0.5 - human).mean(), 4)
    stored = dnli_bench.read_predictions("submissions/mine/runs/run1.jsonl")
    assert dnli_bench.compare("run.jsonl", stored, task="t.toml").comparisons[0].difference == pytest.approx(
        0, abs=1e-8
    )
    page = Path("leaderboard/README.md").read_text()
    assert "averaged over labels" in page


def test_an_empty_cell_is_no_tick_unless_its_row_spells_out_zeros():
    Path("gold.csv").write_text("id,rater,joy,fear\na,kim,1,\na,lee,,\n")
    options = {"columns": "vote=joy+fear", "labels": "joy,fear", "multi_label": True}
    assert dnli_bench.load_gold("gold.csv", **options).test.human.tolist() == [[0.5, 0]]
    Path("gold.csv").write_text("id,rater,joy,fear\na,kim,1,0\na,lee,0,\n")
    with pytest.raises(dnli_bench.InputError, match=r"gold\.csv:3"):
        dnli_bench.load_gold("gold.csv", **options)
