import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

import dnli_bench
from dnli_bench.report.plots import Plotted, entropy_bins
from support import HOSTILE, noisy_rows, write_jsonl


def test_the_page_holds_scores_plots_and_the_worst_item_first(cli):
    rows, gold = noisy_rows("demo"), dnli_bench.load_task("demo").full
    runs = [write_jsonl("a.jsonl", rows), write_jsonl("_b$^$.jsonl", noisy_rows("demo", 1))]
    assert cli("report", *runs, "--plots", "plots", "--plot-format", "svg").code == 0
    page = Path("report.html").read_text()
    assert str(dnli_bench.score(runs[1]).tasks["demo"].metrics["jsd"]) in page
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    assert page.count("<img") == len(list(Path("plots").glob("demo-*.svg"))) == 4
    worst = 20 + entropy(gold.human, [row["probs"] for row in rows], axis=1)[20:].argmax()
    assert re.search(r"demo-\d+", page)[0] == gold.uids[worst]
    assert gold.texts[worst][0] in page


def test_unli_and_two_label_tasks_get_the_plots_that_apply(cli, real_data):
    assert (
        cli("report", write_jsonl("run.jsonl", noisy_rows("unli") + noisy_rows("chaosnli-alpha")), "--plots", "p").code
        == 0
    )
    assert sorted(path.name.split("-")[0] for path in Path("p").glob("*.png")) == ["chaosnli"] * 3 + ["unli"]


def test_gold_texts_stay_text(cli):
    write_jsonl("gold.jsonl", [{"uid": str(n), "text": HOSTILE, "counts": {"$x^$": n, "<b>": 2}} for n in range(6)])
    cli("baseline", "chance", "--gold", "gold.jsonl")
    assert cli("report", "chance.jsonl", "--gold", "gold.jsonl").code == 0
    page = Path("report.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page) == (False, False, True)


def test_the_first_entropy_bin_is_the_fifth_of_items_with_most_agreement():
    from dataclasses import replace

    rng = np.random.default_rng(0)
    human, probs = rng.dirichlet([1, 1, 1], (2, 40))
    bins = entropy_bins(Plotted("", replace(dnli_bench.load_task("demo").test, human=human), probs))
    lowest = np.argsort(entropy(human, axis=1))[:8]
    assert bins[0][1] == pytest.approx(jensenshannon(human[lowest], probs[lowest], axis=1).mean())
