import re
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

import dnli_bench
from dnli_bench.predictions.options import ReadOptions
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.predictions.systems import find_systems, open_system
from dnli_bench.report.page import build_report
from dnli_bench.report.plots import entropy_bins
from support import HOSTILE, in_view, noisy_rows, snapshot, write_jsonl


def test_the_page_holds_scores_plots_and_the_worst_item_first(cli):
    rows, gold = noisy_rows("demo"), dnli_bench.load_task("demo").full
    runs = [write_jsonl("a.jsonl", rows), write_jsonl("_b$^$.jsonl", noisy_rows("demo", 1))]
    assert cli("report", *runs, "--plots", "plots", "--plot-format", "svg").code == 0
    page = Path("report.html").read_text()
    assert str(dnli_bench.score(runs[1]).tasks["demo"].metrics["jsd"]) in re.sub("<[^>]*>", "", page)
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"#]+)', page)} == {"data:"}
    assert page.count("<img") == len(list(Path("plots").glob("demo-*.svg"))) == 4
    worst = 20 + entropy(gold.human, [row["probs"] for row in rows], axis=1)[20:].argmax()
    assert re.search(r"demo-\d+", page)[0] == gold.uids[worst]
    assert gold.texts[worst][0] in page


def test_each_task_gets_the_plots_that_apply_at_a_columns_width_and_a_system_keeps_its_colour(cli, made_up_gold):
    write_jsonl("a.jsonl", noisy_rows("unli"))
    write_jsonl("b.jsonl", noisy_rows("unli", 1) + noisy_rows("chaosnli-alpha"))
    assert cli("report", "A=a.jsonl", "B=b.jsonl", "--plots", "p", "--plot-format", "pdf").code == 0
    assert sorted(path.name.split("-")[0] for path in Path("p").glob("*.pdf")) == ["chaosnli"] * 3 + ["unli"]
    for content in snapshot("p").values():
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) == pytest.approx(7.7 / 2.54 * 72, abs=0.5)
        assert b"/Type3" not in content
    # B is the second system on UNLI, and the only one on α.
    (swatch,) = set(re.findall(r'background: (#\w+)"></span>B<', Path("report.html").read_text()))
    systems = [
        open_system(named, TaskLoader([]), "test", ReadOptions()) for named in find_systems(["a.jsonl", "b.jsonl"])
    ]
    (chart,) = [chart for chart in build_report(systems, 7.7).charts if chart.name.endswith("quantiles")]
    assert [line.get_color() for line in chart.figure.axes[0].lines if line.get_label() == "b"] == [swatch]


def test_a_phone_shows_the_finding_first_and_names_beside_scores(cli, made_up_gold, visit):
    name = "a_very_long_name_" * 3
    for seed in (0, 1):
        write_jsonl(f"good{seed}.jsonl", noisy_rows("chaosnli-m", seed, 0.5))
    rows = noisy_rows("chaosnli-m", 2, 2)
    parts = [write_jsonl("dev.jsonl", rows[:20]), write_jsonl("test.jsonl", rows[20:])]
    assert cli("report", f"{name}=good*", *parts).code == 0
    page = visit("report.html", width=360, height=640)
    mean = np.mean([dnli_bench.score(f"good{seed}.jsonl").tasks["chaosnli-m"].metrics["jsd"].value for seed in (0, 1)])
    finding = f"{name} is best, with JSD {mean:.4f} (lower is better), clearly ahead of dev + test."
    assert finding in page.inner_text("#findings")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    row = page.locator(".scores tbody tr").first
    for part in (page.locator("#findings"), page.locator("nav"), row.locator("th"), row.locator("td").first):
        assert in_view(part, down_to=640)
    page.locator(".scroll").first.evaluate("table => table.scrollLeft = 1000")
    assert in_view(row.locator("th"))
    assert all(page.locator(link.get_attribute("href")).count() == 1 for link in page.locator("nav a").all())


def test_gold_texts_stay_text(cli):
    write_jsonl("gold.jsonl", [{"uid": str(n), "text": HOSTILE, "counts": {"$x^$": n, "<b>": 2}} for n in range(6)])
    cli("baseline", "chance", "--gold", "gold.jsonl")
    assert cli("report", "chance.jsonl", "--gold", "gold.jsonl").code == 0
    page = Path("report.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page) == (False, False, True)
    assert '<h2 id="scores-1">gold</h2>' in page


def test_the_first_entropy_bin_is_the_fifth_of_items_with_most_agreement():
    rng = np.random.default_rng(0)
    human, probs = rng.dirichlet([1, 1, 1], (2, 40))
    bins = entropy_bins(human, probs[None])
    lowest = np.argsort(entropy(human, axis=1))[:8]
    assert bins[0][1] == pytest.approx(jensenshannon(human[lowest], probs[lowest], axis=1).mean())
