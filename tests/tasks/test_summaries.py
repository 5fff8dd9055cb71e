"""Gold as pandas and spreadsheets summarise it."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dnli_bench

LONG = pd.DataFrame({"item": list("aaabbbcccddd"), "label": list("122133222113")})
SHARES = np.array([[1, 2, 0], [1, 0, 2], [0, 3, 0], [2, 0, 1]]) / 3


def table(**options):
    return pd.crosstab(LONG["item"], LONG["label"], **options).to_csv()


@pytest.mark.parametrize(
    "text",
    [
        table(margins=True),
        table(margins=True, normalize="index"),
        table() + "TOTAL:,4,5,3\n",
        table() + "Gesamt,4,5,3\n",
        "Count of label,Column Labels,,,\n"
        + table(margins=True, margins_name="Grand Total").replace("item", "Row Labels"),
    ],
)
def test_a_row_of_totals_is_no_item(text):
    Path("gold.csv").write_text(text)
    task = dnli_bench.load_gold("gold.csv")
    np.testing.assert_allclose(task.full.human, SHARES)
    assert "left out the last row" in task.warnings[0]


@pytest.mark.parametrize("shares", [False, True])
def test_the_flag_suggested_for_a_group_by_keeps_its_numbers(cli, shares):
    grouped = (
        LONG.groupby("item")["label"].value_counts(normalize=True) if shares else LONG.groupby(["item", "label"]).size()
    )
    grouped.to_csv("gold.csv")
    columns = shlex.split(
        re.search(r"pass --gold-columns (.*)", cli("tasks", "describe", "--gold", "gold.csv").err)[1]
    )[0]
    gold = dnli_bench.load_gold("gold.csv", columns=columns).full
    np.testing.assert_allclose(gold.human, SHARES)
    assert (gold.vote_totals is None) == shares
    assert "counts=" in dnli_bench.load_gold("gold.csv", columns="item=item,vote=label").warnings[0]


def test_the_label_is_never_the_item(cli):
    Path("gold.csv").write_text("item,annotator,label\na,x,yes\nb,x,no\nc,y,no\nd,y,yes\n")
    assert "item=label" not in cli("tasks", "describe", "--gold", "gold.csv").err
    assert cli("tasks", "describe", "--gold", "gold.csv", "--gold-columns", "item=label,vote=label").code == 2


def test_named_raters_on_a_scale_are_pointed_to_their_flag(cli):
    Path("gold.csv").write_text("id,kim,lee,sam\na,1,2,3\nb,5,4,4\nc,3,3,2\n")
    command = ["tasks", "describe", "--gold", "gold.csv", "--ordinal"]
    assert "votes=A+B+C" in cli(*command).err
    assert "votes=kim+lee+sam" in cli(*command, "--gold-labels", "1,2,3,4,5").err


@pytest.mark.parametrize("first", ["item", ""])
def test_predictions_may_have_the_golds_own_header(cli, first):
    Path("gold.csv").write_text(table())
    Path("run.csv").write_text(table(normalize="index").replace("item", first))
    assert cli("score", "run.csv", "--gold", "gold.csv", "--format", "json").value() == pytest.approx(0, abs=1e-6)
