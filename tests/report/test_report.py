import html
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy, wasserstein_distance

import dnli_bench
from dnli_bench.predictions.rows import ReadOptions
from dnli_bench.predictions.systems import TaskLoader, find_systems, open_runs, open_system
from dnli_bench.reports.plots import error_bins
from dnli_bench.reports.report import build_report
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
    assert all(in_view(cell) for cell in row.locator("td").all())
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
    spreads, errors = entropy(human, axis=1), jensenshannon(human, probs, axis=1)
    assert error_bins(spreads, errors)[0].error == pytest.approx(errors[np.argsort(spreads)[:8]].mean())


def report_on(counts, runs, **options):
    """Report on gold with these counts of votes by label, and return the page's text and the charts by name."""
    rows = [{"uid": f"i{n:04}", "counts": row} for n, row in enumerate(counts)]
    task = dnli_bench.load_gold(write_jsonl("gold.jsonl", rows), **options)
    systems = []
    for name, probs in runs.items():
        run = dnli_bench.Predictions.from_arrays(task.full.uids, probs=probs, label_order=list(counts[0]))
        systems.append(open_runs(name, run, TaskLoader.of(task), "test", ReadOptions()))
    with warnings.catch_warnings(action="error", category=UserWarning):  # matplotlib warns when it draws a box
        report = build_report(systems, 7.7)
    text = html.unescape(re.sub("<[^>]*>", "", report.html))
    return text, {chart.name.removeprefix("custom-"): chart for chart in report.charts}


def test_on_a_scale_a_near_miss_beats_a_far_one_in_the_finding_the_plots_and_the_worst_items():
    counts = [{"mid": 0, "high": 0, "low": 4}] * 40
    near, far = [[0.8, 0.1, 0.1]] * 39 + [[0.1, 0.7, 0.2]], [[0.05, 0.8, 0.15]] * 40
    text, charts = report_on(counts, {"near": near, "far": far}, labels="low,mid,high", ordinal=True)
    distances = [wasserstein_distance([0], [1, 2, 0], v_weights=row) for row in near]
    assert f"near is best, with Wasserstein {np.mean(distances):.4f}" in text
    assert re.search(r"Wasserstein (\S+) · uid (\w+)", text).groups() == ("1.500", "i0039")
    assert charts["against-human"].figure.axes[0].collections[0].get_offsets()[0].tolist() == pytest.approx([0, 1])
    assert charts["error-by-spread"].figure.axes[0].lines[0].get_ydata() == pytest.approx([np.mean(distances)])


def test_with_two_labels_and_few_votes_each_item_is_one_point_and_a_perfect_predictor_looks_perfect():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1, 1], 2000)
    counts = [{"no": no, "yes": yes} for no, yes in rng.multinomial(3, truth).tolist()]
    _, charts = report_on(counts, {"perfect": truth})
    points = charts["against-human"].figure.axes[0].collections[0].get_offsets()
    assert points[:, 1].tolist() == pytest.approx(truth[:, 1])
    human, model = (line.get_ydata() for line in charts["entropy-quantiles"].figure.axes[0].lines)
    assert np.abs(human - model).mean() < 0.02 < 0.15 < entropy(truth, axis=1).mean() - human.mean()


@pytest.mark.parametrize("items", [1, 5])
def test_no_system_is_clearly_ahead_on_a_handful_of_items(items):
    runs = {"good": [[0.7, 0.3]] * items, "bad": [[0.1, 0.9]] * items}
    text, _ = report_on([{"a": 4, "b": 1}] * items, runs)
    assert f"but is not clearly ahead of bad. This rests on only {items} item" in text
    assert "good and twin tie" in report_on([{"a": 4, "b": 1}] * items, runs | {"twin": runs["good"]})[0]


def test_names_with_no_room_or_no_font_stay_apart_in_every_plot():
    names = ["x" * 90 + "1" + "x" * 90, "x" * 90 + "2" + "x" * 90, "模型", "\u0378 is in no font"]
    _, charts = report_on([{"是": 3, "否": 1, "ない": 1}] * 3, dict.fromkeys(names, [[0.5, 0.3, 0.2]] * 3))
    for chart in charts.values():
        assert all(f'System {number} is "{names[number - 1]}".' in chart.caption for number in (1, 2, 4))


def test_the_page_says_where_the_order_changes_shows_no_local_path_and_fits_a_phone(cli, tmp_path, visit):
    labels = [f"step-{step}" for step in range(11)]
    rows = [{"uid": f"i{n}", "half": "ab"[n % 2], "votes": [labels[n % 2 * 10]] * 3} for n in range(90)]
    gold = write_jsonl(tmp_path / "gold.jsonl", rows)
    runs = []
    for name, low in (("x", 0.9), ("y", 0.2)):
        probs = dict.fromkeys(labels, 0) | {labels[0]: low, labels[10]: 1 - low}
        runs.append(
            write_jsonl(tmp_path / name / "run.jsonl", [{"uid": row["uid"], "probs": probs} for row in rows[:-1]])
        )
    flags = ["--gold", gold, "--gold-labels", ",".join(labels), "--ordinal", "--by", "half", "--allow-partial"]
    assert cli("report", *runs, *flags).code == 0
    assert tmp_path.name not in Path("report.html").read_text()
    page = visit("report.html", width=360, height=640)
    said = 'x/run.jsonl has its worst figure on "b": 9.0000. On "b", y/run.jsonl is clearly ahead of it.'
    assert said in page.inner_text("#findings")
    page.locator("summary").first.click()
    is_cut = (
        "cells => cells.some(cell => cell.getBoundingClientRect().right > 360 || cell.scrollWidth > cell.clientWidth)"
    )
    assert not page.locator("td:visible, th:visible").evaluate_all(is_cut)
