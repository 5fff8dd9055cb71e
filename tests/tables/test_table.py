import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats
from scipy.spatial.distance import jensenshannon

import dnli_bench
from support import HOSTILE, noisy_rows, write_jsonl

TASK = "chaosnli-m"


@pytest.fixture
def system(made_up_gold):
    """Write a run for each level of noise, and return the argument that names them."""
    seeds = iter(range(100))

    def call(name, *noises, task=TASK):
        for run, noise in enumerate(noises):
            write_jsonl(f"{name}/{run}.jsonl", noisy_rows(task, next(seeds), noise))
        Path(f"{name}/0.meta.json").write_text("{}")
        return f"{name}={name}/*"

    return call


def figures(result, metric="jsd"):
    return {each["name"]: each["tasks"][TASK]["metrics"][metric] for each in result.json["systems"]}


def test_three_systems_with_three_seeds_match_numpy(cli, system):
    systems = [system("a", 1, 1, 1), system("b", 0.5, 0.5, 0.5), system("c", 2, 2, 2)]
    result, latex = cli("table", *systems, "--format", "json"), cli("table", *systems, "--format", "latex").out
    rows = list(csv.DictReader(io.StringIO(cli("table", *systems, "--format", "csv").out)))
    gold = dnli_bench.load_task(TASK).test
    for index, name in enumerate("abc"):
        runs = [noisy_rows(TASK, 3 * index + run, (1, 0.5, 2)[index])[20:] for run in range(3)]
        probs = np.array([[row["probs"] for row in run] for run in runs])
        for metric, values in {
            "jsd": jensenshannon(gold.human[None], probs, axis=2).mean(axis=1),
            "accuracy": (probs.argmax(axis=2) == gold.majority).mean(axis=1),
        }.items():
            figure, expected = figures(result, metric)[name], [values.mean(), values.std(ddof=1)]
            (row,) = [row for row in rows if (row["system"], row["metric"]) == (name, metric)]
            assert [figure["value"], figure["sd"]] == [float(row["value"]), float(row["sd"])] == pytest.approx(expected)
            assert (figure["ci"][0] < figure["value"] < figure["ci"][1], figure["best"]) == (True, name == "b")
            mean = rf"\textbf{{{expected[0]:.4f}}}" if name == "b" else f"{expected[0]:.4f}"
            assert rf"& {mean}$_{{\pm{expected[1]:.4f}}}$" in latex
    assert [each["runs"] for each in result.json["systems"]] == [3, 3, 3]
    assert "Zhou et al. (2022) & 0.1969 & 0.1881 & 0.6374 \\\\\nHuman & 0.0695 & 0.0381 & 0.86 \\\\" in latex
    caption = re.search(r"\\caption{(.*)}", latex)[1].replace(r"\allowbreak{}", "").replace(r"\textbar{}", "|")
    assert caption.endswith(result.json["signature"])


@pytest.mark.parametrize(("with_steady", "marked"), [(False, ["erratic"]), (True, [])])
def test_no_dagger_goes_to_a_worse_mean_than_one_that_is_clearly_behind(cli, system, with_steady, marked):
    systems = system("best", 0.5, 0.5, 0.5), system("erratic", 0.3, 1, 2.5), system("steady", 1, 1, 1)
    found = figures(cli("table", *systems[: 2 + with_steady], "--format", "json"))
    assert stats.ttest_ind(found["best"]["values"], found["erratic"]["values"], equal_var=False).pvalue > 0.05
    assert [name for name in found if found[name]["level_with_best"]] == ["best", *marked]
    assert [name for name in found if found[name]["clearly_behind"]] == ["steady"] * with_steady
    assert re.findall(r"(?m)^(\w+) +3 .*†", cli("table", *systems[: 2 + with_steady], "-m", "jsd").out) == marked
    if with_steady:
        assert found["best"]["value"] < found["steady"]["value"] < found["erratic"]["value"]


@settings(max_examples=15)
@given(st.lists(st.lists(st.floats(0.1, 3), min_size=1, max_size=3), min_size=3, max_size=5))
def test_in_every_column_the_marks_go_to_the_best_means(noises):
    systems = {
        str(index): [
            [row["probs"] for row in noisy_rows("demo", 3 * index + run, noise)] for run, noise in enumerate(of)
        ]
        for index, of in enumerate(noises)
    }
    table = dnli_bench.table(systems, "demo").to_dict()["systems"]
    for metric, sign in (("jsd", 1), ("kl", 1), ("accuracy", -1)):
        column = [each["tasks"]["demo"]["metrics"][metric] for each in table]
        column.sort(key=lambda figure: sign * figure["value"])
        marks = [figure["level_with_best"] for figure in column]
        assert column[0]["best"] and marks == sorted(marks, reverse=True)


def test_the_ways_to_name_a_system(cli, system):
    system("a", 1, 1)
    system("lr=0.1", 1)
    system("s", 1, 1, task="chaosnli-s")
    assert cli("submit", "a/0.jsonl", "a/1.jsonl", "--name", "entry", "--track", "open").code == 0
    arguments = [
        "submissions/entry/",
        "a/0.jsonl",
        "a/1.jsonl",
        "lr=0.1/0.jsonl",
        "T=2=lr=0.1/*",
        "x=submissions/entry",
    ]
    arguments += ["twice=a/0.jsonl", "twice=a/1.jsonl", "both=a/*,s/*"]
    systems = cli("table", *arguments, "--format", "json").json["systems"]
    assert [(each["name"], each["runs"], len(each["tasks"])) for each in systems] == [
        ("entry", 2, 1),
        ("a/0.jsonl", 1, 1),
        ("1", 1, 1),
        ("lr=0.1/0.jsonl", 1, 1),
        ("T=2", 1, 1),
        ("x", 2, 1),
        ("twice", 2, 1),
        ("both", 2, 2),
    ]
    assert systems[1]["tasks"][TASK]["metrics"]["jsd"]["sd"] is None


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["x=none*"], 1, "x=none*"),
        (["a/*.jsonl"], 2, "NAME=a/*.jsonl"),
        (["a"], 1, "NAME=a/*.jsonl"),
        (["x=a/*", "x=a/0.jsonl"], 2, "a/0.jsonl"),
        (["a/0.jsonl", "a/0.jsonl"], 2, "a/0.jsonl"),
        (["x=*/0.jsonl"], 1, "s/0.jsonl"),
        (["x=a/*,s/*"], 1, "a/*"),
        (["x=a/*", "--metric", "pearson"], 2, "jsd, kl, accuracy"),
    ],
)
def test_what_table_refuses(cli, system, arguments, code, said):
    system("a", 1, 1)
    system("s", 1, task="chaosnli-s")
    result = cli("table", *arguments)
    assert (result.code, said in result.err, result.out) == (code, True, ""), result.err


def test_partial_runs_are_compared_on_the_items_that_all_cover(cli, made_up_gold):
    rows = noisy_rows(TASK)
    runs = write_jsonl("a.jsonl", rows[:100]), write_jsonl("b.jsonl", rows[60:])
    result = cli("table", *runs, "--allow-partial", "--format", "json")
    expected = jensenshannon(dnli_bench.load_task(TASK).full.human, [row["probs"] for row in rows], axis=1)[60:100]
    assert [figure["value"] for figure in figures(result).values()] == pytest.approx([expected.mean()] * 2)
    assert ("|partial" in result.json["signature"], list(result.json["references"][TASK])) == (True, [])


def test_an_undefined_correlation_is_not_the_best(cli, system):
    flat = write_jsonl("flat.jsonl", [row | {"probs": [0.2, 0.3, 0.5]} for row in noisy_rows("unli")])
    lines = cli("table", flat, system("a", 1, task="unli"), system("b", 3, task="unli"), "-m", "pearson").out.split(
        "\n"
    )
    assert [(line.split()[0], "undefined" in line, "*" in line) for line in lines[2:5]] == [
        ("flat", True, False),
        ("a", False, True),
        ("b", False, False),
    ]


def test_names_stay_text(cli):
    run = write_jsonl("run.jsonl", noisy_rows("demo"))
    markdown = cli("table", f"x{HOSTILE}={run}", "--format", "markdown").out
    assert "<td>x=a|b &lt;script&gt;" in MarkdownIt("commonmark").enable("table").render(markdown)
    assert "\n'+A1,1,demo," in cli("table", f"+A1={run}", "--format", "csv").out
    latex = cli("table", f"[a]_α 5% & é中={run}", "--format", "latex")
    assert "\n{}[a]\\_$\\alpha$ 5\\% \\& \\'{e}[U+4E2D] & 0." in latex.out
    assert "é中" in latex.err


@given(st.text())
def test_any_name_becomes_ascii_with_no_live_latex(name):
    harmless = r"\\text[a-z]+{}|\$\\[A-Za-z]+\$|\$-\$|\\[&%$#_{}]|\\(ss|o|O|l|L|ae|AE){}|\\[`'^~=u.\"rHvc]{.}|-{}"
    table = dnli_bench.table({f"x{name}"[:24]: [[1 / 3] * 3] * 40}, "demo", metrics="jsd", digits=2)
    text = re.search(r"(?s)midrule\n(.*) & 0.41 ", table.to_latex())[1]
    assert text.isascii() and not set(re.sub(harmless, "", text)) & set("\\&%$#_{}~^\n")


def test_the_reading_options_apply_to_files_but_not_to_entries_and_are_recorded(cli, made_up_gold):
    gold = dnli_bench.load_task(TASK).full
    counts = np.random.default_rng(0).multinomial(5, gold.human)
    write_jsonl("llm.jsonl", [{"key": uid, "tally": row} for uid, row in zip(gold.uids, counts.tolist(), strict=True)])
    flags = ["--columns", "uid=key,counts=tally", "--smooth", "1"]
    assert cli("submit", "llm.jsonl", "--name", "entry", "--track", "open", *flags).code == 0
    assert 'treatment = "smooth:1"' in Path("submissions/entry/entry.toml").read_text()
    result = cli("table", "submissions/entry", "llm.jsonl", *flags, "--format", "json")
    expected = jensenshannon(gold.human, counts + 1, axis=1)[20:].mean()
    assert [figure["value"] for figure in figures(result).values()] == pytest.approx([expected] * 2)
    assert "|smooth:1|" in result.json["signature"]


def test_each_metric_has_its_own_direction(cli, system):
    systems = cli("table", system("good", 0.3), system("bad", 3), "--format", "json").json["systems"]
    metrics = systems[0]["tasks"][TASK]["metrics"]
    assert {"tvd", "rankcs", "entropy_correlation"} < metrics.keys()
    assert [key for key, figure in metrics.items() if not figure["best"]] == []


def test_a_system_that_may_have_been_fitted_on_dev_is_not_starred_there(cli, system):
    systems = [system("fitted", 0.3), system("a", 1), system("b", 3)]
    Path("fitted/0.meta.json").write_text('{"track": "dev-soft-labels"}')
    result = cli("table", *systems, "--split", "dev", "--format", "json")
    assert [name for name, figure in figures(result).items() if figure["best"]] == ["a"]
    assert (result.json["references"][TASK], "dev-soft-labels" in result.err) == ({}, True)
    assert "fitted may have been fitted" in cli("table", *systems, "--split", "dev", "--format", "latex").out
    assert "dev-soft-labels" in cli("compare", *systems, "--split", "dev").err
    on_test = cli("table", *systems, "--format", "json")
    assert (figures(on_test)["fitted"]["best"], on_test.err) == (True, "")


@pytest.mark.parametrize(("noises", "is_marked"), [((1, 2), True), ((1.9, 2), False)])
def test_the_dagger_on_two_runs_follows_welchs_test_and_not_the_mean(cli, system, noises, is_marked):
    result = cli("table", system("best", 0.5, 0.5), system("worse", *noises), "--format", "json")
    best, worse = figures(result).values()
    assert min(worse["values"]) > max(best["values"])
    assert bool(stats.ttest_ind(best["values"], worse["values"], equal_var=False).pvalue > 0.05) is is_marked
    assert (worse["best"], worse["level_with_best"]) == (False, is_marked)
