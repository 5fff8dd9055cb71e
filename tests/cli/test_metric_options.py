"""`--metric` and `--per-item`."""

from pathlib import Path

import pandas as pd
import pytest
from scipy.spatial import distance

from support import INPUTS, noisy_rows, write_jsonl

GOLD = ["--gold", INPUTS / "gold.jsonl"]


def test_compare_takes_any_metric_and_knows_which_way_is_better(cli):
    runs = [write_jsonl(f"{noise}.jsonl", noisy_rows("demo", noise=noise)) for noise in (4, 0.1)]
    rows = cli("compare", *runs, "--metric", "all", "--format", "json").json["comparisons"]
    scores = [cli("score", run, "--format", "json") for run in runs]
    assert {row["metric"] for row in rows} == scores[0].json["tasks"]["demo"]["metrics"].keys()
    for row in rows:
        assert row["difference"] == pytest.approx(scores[1].value(row["metric"]) - scores[0].value(row["metric"]))
        assert (row["difference"] < 0) == (row["metric"] not in ("accuracy", "rankcs", "entropy_correlation"))
    table = cli("compare", *runs, "--metric", "manhattan,rankcs").out
    assert [line.split()[-1] for line in table.splitlines() if line.startswith("demo")] == ["B", "B"]


@pytest.mark.parametrize(
    ("metric", "said"), [("jds", "Choose from"), ("wasserstein", "--ordinal"), ("pearson", "suits")]
)
def test_a_metric_that_cannot_be_given_is_an_error(cli, metric, said):
    for command in (["score"], ["compare", INPUTS / "counts.jsonl"]):
        result = cli(*command, INPUTS / "clean.jsonl", *GOLD, "--metric", metric)
        assert (result.code, said in result.err) == (2, True)


@pytest.mark.parametrize("name", ["items.csv", "items.jsonl", "items.json"])
def test_each_items_figures_average_to_the_score(cli, name):
    result = cli("score", INPUTS / "clean.jsonl", *GOLD, "--per-item", name, "--format", "json")
    items = pd.read_csv(name) if name.endswith("csv") else pd.read_json(name, lines=name.endswith("l"))
    assert items["uid"].tolist() == ["a", "b", "c"]
    assert items["jsd"][1] == pytest.approx(distance.jensenshannon([8, 2, 0], [2, 1, 1]))
    assert items.loc[2, ["human[neutral]", "model[neutral]", "n_votes"]].tolist() == pytest.approx([0.3, 0.2, 10])
    for key in ("jsd", "kl", "accuracy", "manhattan", "rankcs"):
        assert items[key].mean() == pytest.approx(result.value(key))


def test_tasks_of_different_kinds_share_one_table(cli, real_data):
    run = write_jsonl("run.jsonl", noisy_rows("unli") + noisy_rows("chaosnli-alpha"))
    result = cli("score", run, "--per-item", "items.csv", "--format", "json")
    unli = pd.read_csv("items.csv").groupby("task").get_group("unli")
    assert unli["human_score"].corr(unli["model_score"]) == pytest.approx(result.value("pearson", "unli"))


@pytest.mark.parametrize("name", ["run.jsonl", "link.jsonl", "run.meta.json"])
def test_the_items_never_replace_an_input(cli, name):
    Path("link.jsonl").symlink_to(write_jsonl("run.jsonl", noisy_rows("demo")))
    Path("run.meta.json").write_text("{}")
    before = Path(name).read_bytes()
    assert cli("score", "run.jsonl", "--per-item", name).code == 1
    assert Path(name).read_bytes() == before


def test_the_items_go_by_the_users_own_text_where_that_is_the_id(cli):
    texts = ["A quiet night.", "What a day!"]
    write_jsonl("gold.jsonl", [{"text": text, "counts": {"yes": 2, "no": 2}} for text in texts])
    write_jsonl("run.jsonl", [{"uid": text, "probs": {"yes": 0.6, "no": 0.4}} for text in texts])
    gold = ["--gold", "gold.jsonl", "--gold-columns", "item=text,counts=counts"]
    assert cli("score", "run.jsonl", *gold, "--per-item", "items.csv").code == 0
    items = pd.read_csv("items.csv")
    assert sorted(items["uid"]) == texts
    assert items.loc[0, ["human_label", "model_label", "accuracy"]].tolist() == ["no|yes", "yes", 1]


@pytest.mark.parametrize(("votes", "first"), [(3, "kl"), (20, "jsd")])
def test_the_main_metric_comes_first(cli, votes, first):
    write_jsonl("gold.jsonl", [{"uid": f"i{n}", "counts": {"yes": votes - n, "no": n}} for n in range(3)])
    for name, yes in (("a.jsonl", 0.6), ("b.jsonl", 0.7)):
        write_jsonl(name, [{"uid": f"i{n}", "probs": {"yes": yes, "no": 1 - yes}} for n in range(3)])
    rows = cli("compare", "a.jsonl", "b.jsonl", "--gold", "gold.jsonl", "--format", "json").json["comparisons"]
    line = next(line for line in cli("score", "a.jsonl", "--gold", "gold.jsonl").out.splitlines() if "custom" in line)
    assert (rows[0]["metric"], first.upper() in line) == (first, True)


def test_the_title_of_slices_is_escaped_once_in_markdown(cli):
    write_jsonl("gold.jsonl", [{"uid": "a", "counts": {"yes": 2, "no": 1}, "text_kind": "news"}])
    run = write_jsonl("run.jsonl", [{"uid": "a", "probs": {"yes": 0.6, "no": 0.4}}])
    shown = cli("score", run, "--gold", "gold.jsonl", "--by", "text_kind", "--format", "markdown").out
    assert r"| custom by text\_kind | n |" in shown
