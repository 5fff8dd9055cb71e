import html
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy, wasserstein_distance

import dnli_bench
from support import HOSTILE, in_view, noisy_rows, snapshot, write_jsonl


@pytest.fixture
def figures(monkeypatch):
    """The figures that a report saves, in their order. They are not drawn, which would take most of a test's time."""
    saved = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: saved.append(figure))
    return saved


@dataclass
class Page:
    """A report's text, its findings, and each plot's figure and caption by the plot's name."""

    text: str
    findings: str
    plots: dict
    captions: dict


def as_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


@pytest.fixture
def report_on(cli, figures):
    """Report on gold with these counts of votes by label. A system has its probabilities, or a tuple of runs."""

    def call(counts, systems, *flags, **fields):
        rows = [
            {"uid": f"i{n:04}", "counts": row} | {key: fields[key][n] for key in fields} for n, row in enumerate(counts)
        ]
        arguments = []
        for name, given in systems.items():
            for probs in given if isinstance(given, tuple) else [given]:
                shares = [dict(zip(counts[0], row, strict=True)) for row in np.asarray(probs).tolist()]
                run = [{"uid": row["uid"], "probs": each} for row, each in zip(rows, shares, strict=True)]
                arguments.append(f"{name}={write_jsonl(f'run{len(arguments)}.jsonl', run)}")
        figures.clear()
        result = cli("report", *arguments, "--gold", write_jsonl("gold.jsonl", rows), *flags)
        assert result.code == 0, result.err
        page = Path("report.html").read_text(encoding="utf-8").partition("<main>")[2]
        names = ["by-slice"] * ("--by" in flags) + ["error", "quantiles", "against-human", "triangle"]
        captions = map(as_text, re.findall("<figcaption>(.*?)</figcaption>", page))
        plots, captions = (dict(zip(names, each, strict=False)) for each in (figures, captions))
        return Page(as_text(page), as_text(page.partition("</section>")[0]), plots, captions)

    return call


def few_votes(labels, items, votes=3):
    """Each item's true distribution, and counts of a few votes drawn from it."""
    rng = np.random.default_rng(0)
    truth = rng.dirichlet([1] * len(labels), items)
    return truth, [dict(zip(labels, row, strict=True)) for row in rng.multinomial(votes, truth).tolist()]


def shares_of(counts):
    votes = np.array([list(row.values()) for row in counts])
    return votes / votes.sum(axis=1, keepdims=True)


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
    assert "--gold-columns" not in page


@pytest.mark.parametrize("format", ["png", "svg", "pdf"])
def test_a_plot_replaces_an_earlier_one_but_no_other_file(cli, made_up_gold, format):
    arguments = ["report", write_jsonl("a.jsonl", noisy_rows("unli")), "--plots", "plots", "--plot-format", format]
    assert (cli(*arguments).code, cli(*arguments).code) == (0, 0)
    (plot,) = Path("plots").iterdir()
    plot.write_text("My own drawing")
    assert (cli(*arguments).code, plot.read_text()) == (1, "My own drawing")


def test_each_task_gets_the_plots_that_apply_at_a_columns_width(cli, made_up_gold):
    write_jsonl("a.jsonl", noisy_rows("unli"))
    write_jsonl("b.jsonl", noisy_rows("unli", 1) + noisy_rows("chaosnli-alpha"))
    assert cli("report", "A=a.jsonl", "B=b.jsonl", "--plots", "p", "--plot-format", "pdf").code == 0
    assert sorted(path.name.split("-")[0] for path in Path("p").glob("*.pdf")) == ["chaosnli"] * 3 + ["unli"]
    for content in snapshot("p").values():
        assert float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", content)[1]) == pytest.approx(7.7 / 2.54 * 72, abs=0.5)
        assert b"/Type3" not in content


def test_a_system_keeps_its_colour_on_every_task(cli, made_up_gold, figures):
    write_jsonl("a.jsonl", noisy_rows("unli"))
    write_jsonl("b.jsonl", noisy_rows("unli", 1) + noisy_rows("chaosnli-alpha"))
    assert cli("report", "A=a.jsonl", "B=b.jsonl").code == 0
    # B is the second system on UNLI, and the only one on α.
    swatches = set(re.findall(r'background: (#\w+)"></span>B<', Path("report.html").read_text()))
    assert {line.get_color() for each in figures for line in each.axes[0].lines if line.get_label() == "B"} == swatches


def test_a_phone_shows_the_finding_first_and_names_beside_scores(cli, made_up_gold, visit, figures):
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


def test_the_first_entropy_bin_is_the_fifth_of_items_with_most_agreement(report_on):
    truth, counts = few_votes("abc", 40, votes=1000)
    page, human = report_on(counts, {"mine": truth[::-1]}), shares_of(counts)
    errors = jensenshannon(human, truth[::-1], axis=1)[np.argsort(entropy(human, axis=1))]
    assert page.plots["error"].axes[0].lines[0].get_ydata()[0] == pytest.approx(errors[:8].mean())
    assert "few votes" not in page.text and "Closer to the diagonal is better." in page.captions["against-human"]


def test_on_a_scale_the_finding_follows_the_main_metric_and_the_worst_items_the_distance(report_on):
    counts = [{"mid": 0, "high": 0, "low": 4}] * 40
    near, far = [[0.8, 0.1, 0.1]] * 39 + [[0.1, 0.7, 0.2]], [[0.05, 0.8, 0.15]] * 40
    page = report_on(counts, {"near": near, "far": far}, "--gold-labels", "low,mid,high", "--ordinal")
    assert f"far is best, with KL {-np.log(0.15):.4f}" in page.findings
    distance = wasserstein_distance([0], [1, 2, 0], v_weights=near[-1])
    assert re.search(r"Wasserstein (\S+) · uid (i\d{4})", page.text).groups() == (f"{distance:.3f}", "i0039")
    assert page.plots["against-human"].axes[0].collections[0].get_offsets()[0].tolist() == pytest.approx([0, 1])
    assert 'from "low" to "high"' in page.captions["against-human"]


def test_a_scale_with_a_gap_is_drawn_at_its_distances(report_on):
    page = report_on([{"1": 0, "2": 1, "5": 3}] * 3, {"mine": [[0.2, 0.3, 0.5]] * 3}, "--ordinal")
    means = [np.dot([0, 0.25, 0.75], [0, 1, 4]), np.dot([0.2, 0.3, 0.5], [0, 1, 4])]
    assert page.plots["against-human"].axes[0].collections[0].get_offsets()[0].tolist() == pytest.approx(means)


def test_on_three_votes_the_true_distribution_beats_an_overconfident_system_and_looks_like_the_votes(report_on):
    truth, counts = few_votes("abc", 1500)
    sure, human = truth**2 / (truth**2).sum(axis=1, keepdims=True), shares_of(counts)
    assert jensenshannon(human, sure, axis=1).mean() < jensenshannon(human, truth, axis=1).mean()
    page = report_on(counts, {"sure": sure, "true": truth})
    assert f"true is best, with KL {entropy(human, truth, axis=1).mean():.4f}" in page.findings

    table = dnli_bench.table({"sure": "run0.jsonl", "true": "run1.jsonl"}, dnli_bench.load_gold("gold.jsonl"))
    assert [
        key for key, each in table.to_dict()["systems"][0]["tasks"]["custom"]["metrics"].items() if each["best"]
    ] == ["accuracy"]

    # Three votes split in ten ways, and the triangle draws no others.
    votes, of_sure, of_true = (axes.collections[0] for axes in page.plots["triangle"].axes)
    assert np.allclose(votes.get_offsets(), of_true.get_offsets()) and len(votes.get_offsets()) == 10
    true_gap, sure_gap = (np.abs(each.get_sizes() - votes.get_sizes()).sum() for each in (of_true, of_sure))
    assert true_gap < sure_gap / 3
    assert "centre" not in page.captions["triangle"]
    # The overconfident system's points are the ones that follow the diagonal.
    true_slope, sure_slope = (np.polyfit(human[:, 0], probs[:, 0], 1)[0] for probs in (truth, sure))
    assert true_slope < sure_slope < 1 and "is better" not in page.captions["against-human"]


def test_with_two_labels_and_few_votes_each_item_is_one_point_and_a_perfect_predictor_looks_perfect(report_on):
    truth, counts = few_votes(["no", "yes"], 2000)
    page = report_on(counts, {"perfect": truth})
    assert page.plots["against-human"].axes[0].collections[0].get_offsets()[:, 1].tolist() == pytest.approx(truth[:, 1])
    assert 'probability of "yes"' in page.captions["against-human"] and "triangle" not in page.text
    human, model = (line.get_ydata() for line in page.plots["quantiles"].axes[0].lines)
    assert np.abs(human - model).mean() < 0.02 < 0.15 < entropy(truth, axis=1).mean() - human.mean()
    assert "best" not in page.findings and "†" not in page.text  # a lone system has no rival


def test_a_task_that_is_ranked_by_accuracy_is_never_said_to_be_better_when_lower(cli, figures):
    truth, counts = few_votes("ab", 60)
    gold = write_jsonl("gold.jsonl", [{"uid": f"i{n}", "counts": row} for n, row in enumerate(counts)])
    assert cli("tasks", "new", "toy", "--gold", gold, "--metric", "accuracy").code == 0
    for name, probs in (("right", truth), ("wrong", 1 - truth)):
        write_jsonl(name, [{"uid": f"i{n}", "probs": {"a": a, "b": b}} for n, (a, b) in enumerate(probs.tolist())])
    assert cli("report", "wrong", "right", "--task", "toy.toml").code == 0
    accuracy = (truth.argmax(axis=1) == shares_of(counts).argmax(axis=1)).mean()
    assert f"right is best, with Accuracy {accuracy:.4f} (higher is better)" in Path("report.html").read_text()
    assert figures[0].axes[0].get_ylabel() == "Accuracy (higher is better)"


def test_gold_with_no_texts_is_told_how_to_state_them(report_on):
    truth, counts = few_votes("ab", 30)
    page = report_on(counts, {"mine": truth}, body=["Some words."] * 30)
    assert "text=FIELD" in page.text and "too narrow" not in page.text and "rests on only" not in page.findings
    page = report_on(counts, {"mine": truth}, "--gold-columns", "text=body", body=[f"Words {n}." for n in range(30)])
    assert "text=FIELD" not in page.text and "Words " in page.text


@pytest.mark.parametrize("items", [1, 5])
def test_no_system_is_clearly_ahead_on_a_handful_of_items(report_on, items):
    counts, runs = [{"a": 4, "b": 1}] * items, {"good": [[0.7, 0.3]] * items, "bad": [[0.1, 0.9]] * items}
    assert f"not clearly ahead of bad. This rests on only {items} item" in report_on(counts, runs).findings
    assert "good and twin tie" in report_on(counts, runs | {"twin": runs["good"]}).findings


def test_the_leader_is_clearly_ahead_only_of_those_that_the_test_tells_from_it(report_on):
    def runs(*shares):
        return tuple([[share, 1 - share]] * 60 for share in shares)

    systems = {"top": runs(0.7, 0.701), "steady": runs(0.6, 0.601), "erratic": runs(0.72, 0.05)}
    findings = report_on([{"a": 40, "b": 10}] * 60, systems).findings
    assert "not clearly ahead of erratic. It is clearly ahead of steady." in findings


def test_every_system_has_its_findings_on_the_slices_that_can_be_judged(report_on):
    counts = [{"a": 40, "b": 10}] * 40 + [{"a": 10, "b": 40}] * 30 + [{"a": 0, "b": 50}] * 5
    systems = {"for_a": [[0.7, 0.3]] * 75, "for_b": [[0.1, 0.9]] * 75, "even": [[0.5, 0.5]] * 75}
    findings = report_on(counts, systems, "--by", "group", group=["x"] * 40 + ["y"] * 30 + ["z"] * 5).findings
    for name, best, worst in (("for_a", "x", "y"), ("for_b", "y", "x")):
        low, high = sorted(jensenshannon(shares, systems[name][0]) for shares in ([0.8, 0.2], [0.2, 0.8]))
        assert (
            f'{name} has its best figure on "{best}" ({low:.4f}), and its worst on "{worst}" ({high:.4f})' in findings
        )
    assert "even has its best" not in findings and '"z"' not in findings and "1 of 3 slices" in findings


@pytest.mark.parametrize(("slices", "drawn"), [(16, 16), (60, 50)])
def test_many_slices_are_plotted_in_their_natural_order(report_on, slices, drawn):
    topics = [f"topic {n}" for n in range(1, slices + 1)]
    of_items = topics + topics[:drawn]
    truth, counts = few_votes("ab", len(of_items))
    page = report_on(counts, {"mine": truth}, "--by", "topic", topic=of_items)
    ticks = [tick.get_text().partition("\n")[0] for tick in page.plots["by-slice"].axes[0].get_yticklabels()]
    assert ticks == topics[:drawn]
    assert (f"{drawn} largest of {slices}" in page.captions["by-slice"]) == (drawn < slices)


def test_names_with_no_room_or_no_font_stay_apart_in_every_plot(report_on):
    names = ["x" * 90 + "1" + "x" * 90, "x" * 90 + "2" + "x" * 90, "模型", "\u0378 is in no font"]
    page = report_on([{"是": 3, "否": 1, "ない": 1}] * 3, dict.fromkeys(names, [[0.5, 0.3, 0.2]] * 3))
    for plot, caption in page.captions.items():
        assert all(f'System {number} is "{names[number - 1]}".' in caption for number in (1, 2, 4))
        with warnings.catch_warnings(action="error", category=UserWarning):  # matplotlib warns when it draws a box
            page.plots[plot].draw_without_rendering()


def test_the_page_says_where_the_order_changes_shows_no_local_path_and_fits_a_phone(cli, tmp_path, visit, figures):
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
    said = 'On "a", x/run.jsonl is clearly ahead of y/run.jsonl.'
    assert said in page.inner_text("#findings")
    page.locator("summary").first.click()
    is_cut = (
        "cells => cells.some(cell => cell.getBoundingClientRect().right > 360 || cell.scrollWidth > cell.clientWidth)"
    )
    assert not page.locator("td:visible, th:visible").evaluate_all(is_cut)
