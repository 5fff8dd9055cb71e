import hashlib
import json
import re
import shutil
import statistics
import tracemalloc
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from scipy.spatial.distance import jensenshannon

import dnli_bench
from support import HOSTILE, LABELS, ROOT, noisy_rows, read_jsonl, snapshot, write_jsonl

CHAOS = ("chaosnli-s", "chaosnli-m", "chaosnli-alpha")


def board(cli):
    result = cli("leaderboard")
    assert result.code == 0, result.err
    return {entry["name"]: entry for entry in json.loads(Path("leaderboard/results.json").read_text())["entries"]}


def test_ranks_ties_marks_and_flags(cli, enter):
    enter("best", noise=0.6)
    shutil.copytree("submissions/best", "submissions/twin")  # no longer accepted, but it still loads
    twin = Path("submissions/twin/entry.toml")
    twin.write_text(twin.read_text().replace('"best"', '"twin"'))
    enter("near", noise=0.605, seeds=(3,))
    enter("far", noise=2)
    enter("elsewhere", noise=3, track="dev-soft-labels")
    gold = dnli_bench.load_task("pk2019").test
    write_jsonl("gold.jsonl", [{"uid": uid, "probs": p} for uid, p in zip(gold.uids, gold.human.tolist(), strict=True)])
    cli("submit", "gold.jsonl", "--name", "copy", "--track", "no-soft-labels")
    enter("unranked", track="open")
    enter("extra", track="extra-soft-labels")
    found = {name: entry["tasks"]["pk2019"] for name, entry in board(cli).items()}
    order = sorted(found[name]["metrics"]["jsd"]["value"] for name in ("best", "twin", "near", "far"))
    for name in ("best", "twin", "near", "far"):
        assert found[name]["rank"] == 1 + order.index(found[name]["metrics"]["jsd"]["value"])
    assert (found["far"]["rank"], found["elsewhere"]["rank"], found["copy"]["rank"]) == (4, 1, None)
    assert (found["extra"]["rank"], found["unranked"]["rank"]) == (1, None)
    assert {name for name in found if found[name]["level_with_best"]} == {"best", "twin", "near", "elsewhere", "extra"}
    assert [name for name in found if found[name]["flagged"]] == ["copy"]
    values = {name: each["metrics"]["jsd"]["value"] for name, each in found.items() if each["rank"]}
    assert {name: each["across_tracks"]["rank"] for name, each in found.items()} == {
        **{name: 1 + sorted(values.values()).index(value) for name, value in values.items()},
        **{"copy": None, "unranked": None},
    }


def test_an_entrys_slices_are_those_of_score_and_have_ranks_of_their_own(cli, enter):
    gold = dnli_bench.load_task("pk2019").test
    good, bad = noisy_rows("pk2019", 0, 0.5), noisy_rows("pk2019", 1, 1.5)
    for name, where in (("most", gold.majority != 2), ("rest", gold.majority == 2)):
        write_jsonl(name, [a if is_good else b for a, b, is_good in zip(good, bad, where, strict=True)])
        assert cli("submit", name, "--name", name, "--track", "no-soft-labels").code == 0
    result = board(cli)["rest"]["tasks"]["pk2019"]
    assert [result["rank"], *(each["rank"] for each in result["slices"]["label"].values())] == [2, 2, 2, 1]
    for by, slices in result["slices"].items():
        for name, expected in dnli_bench.score("rest", by=by).tasks["pk2019"].slices.items():
            assert slices[name]["metrics"]["jsd"]["value"] == round(expected.metrics["jsd"].value, 4)
            assert (slices[name]["n"], slices[name]["rank"] is None) == (expected.n, expected.n < 30)


def test_parameters_come_from_the_meta_file_by_task_unless_they_are_stated(cli, made_up_gold):
    run = write_jsonl("run.jsonl", noisy_rows("pk2019") + noisy_rows("unli"))

    def sizes(counts, *flags):
        Path("run.meta.json").write_text(json.dumps({"tasks": {t: {"parameters": n} for t, n in counts.items()}}))
        assert cli("submit", run, "--name", "mine", "--track", "open", "--force", *flags).code == 0
        entry = board(cli)["mine"]
        return [entry["parameters"], *(each["parameters"] for each in entry["tasks"].values())]

    counts = {"pk2019": 82_120_707, "unli": 821_207_070}
    assert sizes(counts) == [821.2, 82.12, 821.2]
    assert sizes(counts, "--parameters", "0") == [0, 0, 0]
    assert sizes(counts) == [0, 0, 0]
    assert sizes({"pk2019": 5, "unli": "many"}) == [None] * 3
    for flags in (["--parameters", "nan"], ["--title", "Human (upper bound)"], ["--title", " "]):
        assert cli("submit", run, "--name", "mine", "--track", "open", "--force", *flags).code == 1


def test_figures_are_those_of_score_averaged_over_runs(cli, enter):
    scores = [dnli_bench.score(run).tasks for run in enter("many", seeds=(0, 1, 2), tasks=(*CHAOS, "unli"))]
    (single,) = enter("one", tasks=("unli",), noise=2)
    entries, values = board(cli), [score["chaosnli-m"].metrics["jsd"].value for score in scores]
    figure = entries["many"]["tasks"]["chaosnli-m"]["metrics"]["jsd"]
    expected = [statistics.mean(values), statistics.stdev(values), min(values)]
    assert [figure[key] for key in ("value", "sd", "best")] == pytest.approx(expected, abs=5e-5)
    overall = statistics.mean(score[task].metrics["jsd"].value for score in scores for task in CHAOS)
    assert (entries["many"]["overall"]["metrics"]["jsd"]["value"], entries["one"]["overall"]) == (
        round(overall, 4),
        None,
    )
    unli = entries["one"]["tasks"]["unli"]
    assert unli["metrics"]["pearson"]["ci"] == pytest.approx(
        dnli_bench.score(single).tasks["unli"].metrics["pearson"].ci, abs=5e-5
    )
    assert unli["rank"] == 2


def test_the_board_is_the_same_each_time_and_check_sees_the_smallest_change(cli, enter):
    enter("mine")
    assert cli("leaderboard", "--check").code == 1
    board(cli)
    first, run = snapshot("leaderboard"), Path("submissions/mine/runs/run1.jsonl")
    run.write_bytes(run.read_bytes().replace(b"\n", b"\r\n"))
    board(cli)
    assert (snapshot("leaderboard"), cli("leaderboard", "--check").code) == (first, 0)
    assert not any(dnli_bench.__version__.encode() in content for content in first.values())
    rows = read_jsonl(run)
    rows[0]["probs"]["neutral"] += 1e-7
    write_jsonl(run, rows)
    stale = cli("leaderboard", "--check")
    assert (stale.code, "+++ leaderboard/results.json" in stale.out, snapshot("leaderboard")) == (1, True, first)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("entry.toml", "name = "),
        ("entry.toml", 'format = 1\nname = "other"\ntrack = "open"\nlabels_seen = "none"'),
        ("entry.toml", 'format = 1\nname = "broken"\ntrack = "no-soft-labels"\nlabels_seen = "dev"'),
        ("entry.toml", "format = 2"),
        ("runs/run1.jsonl", '{"uid": "dnc_x"'),
        ("runs/extra.csv", ""),
    ],
)
def test_a_broken_entry_fails_by_name_and_leaves_the_old_board(cli, enter, file, content):
    enter("broken")
    board(cli)
    before = snapshot("leaderboard")
    Path("submissions/broken", file).write_text(content)
    result = cli("leaderboard")
    assert (result.code, "entry broken:" in result.err, snapshot("leaderboard")) == (1, True, before)


def test_an_entrys_texts_stay_text(cli, enter):
    fields = ("--description", "--author", "--command", "--checkpoint", "--training-data", "--title")
    enter("mine", *(part for flag in fields for part in (flag, HOSTILE + " [x](https://example.org) `y` *z*")))
    assert board(cli)["mine"]["description"].startswith(HOSTILE)
    rendered = MarkdownIt("commonmark").enable("table").render(Path("leaderboard/README.md").read_text())
    as_text = "=a|b &lt;script&gt;alert(1)&lt;/script&gt; [red]x[/red] \\x1b[31m [x](https://example.org) `y` *z*"
    assert (rendered.count(as_text) >= len(fields), "<script>" in rendered) == (True, False)
    page = Path("leaderboard/index.html").read_text()
    assert page.count("&lt;script&gt;alert(1)") >= len(fields)
    assert ("<script>alert" in page, "\x1b" in page) == (False, False)


def test_a_format_1_entry_as_first_released_still_opens(cli, made_up_gold):
    gold = dnli_bench.load_task("pk2019").test
    rows = [{"uid": uid, "task": "pk2019", "probs": dict.fromkeys(LABELS, 0.3333333333)} for uid in gold.uids]
    write_jsonl("submissions/old/runs/run1.jsonl", rows)
    shutil.copy(ROOT / "tests/inputs/entry-format-1.toml", "submissions/old/entry.toml")
    Path("submissions/old/predictor.json").write_text("anything could stand beside the runs")
    entry, jsd = board(cli)["old"], jensenshannon(gold.human, [[1, 1, 1]], axis=1).mean()
    assert (entry["description"], entry["checkable"]) == ("Uniform.", False)
    assert entry["tasks"]["pk2019"]["metrics"]["jsd"]["value"] == round(jsd, 4)


def test_a_flag_on_one_task_leaves_the_entry_unranked_on_all(cli, enter):
    enter("honest", tasks=CHAOS, noise=2)
    gold = dnli_bench.load_task("chaosnli-m").full
    rows = [{"uid": uid, "probs": p} for uid, p in zip(gold.uids, gold.human.tolist(), strict=True)]
    run = write_jsonl("run.jsonl", rows + noisy_rows("chaosnli-s") + noisy_rows("chaosnli-alpha"))
    assert cli("submit", run, "--name", "copy", "--track", "no-soft-labels").code == 0
    ranks = {name: {r["rank"] for r in (*e["tasks"].values(), e["overall"])} for name, e in board(cli).items()}
    assert ranks == {"honest": {1}, "copy": {None}}
    markdown = Path("leaderboard/README.md").read_text()
    assert "**Best entry:** [honest]" in markdown
    assert markdown.index("| 1 | [honest]") < markdown.index("| – | [copy](#copy) ⚠ flagged")


def test_the_markdown_has_one_table_of_all_tracks_for_each_task_and_counts_who_is_left_out(cli, enter):
    enter("whole", tasks=CHAOS)
    enter("part", tasks=("chaosnli-m", "unli"))
    enter("tuned", tasks=("chaosnli-m", "unli"), track="dev-soft-labels")
    board(cli)
    markdown = Path("leaderboard/README.md").read_text()
    tables = dict(part.split(": All ranked tracks\n") for part in markdown.split("\n### ") if "tracks\n" in part)
    for title, row in {
        "Overall": f"(Distillation)* | {(0.1812 + 0.1969 + 0.1591) / 3:.4f} |",
        "ChaosNLI-M": "(Distillation)* | 0.1969 | 0.1881 | 0.6374 |",
        "UNLI": "(Trained on UNLI)* | 0.6762 | 0.6806 |",
    }.items():
        assert f"*The paper's best {row}" in tables[title]
    assert all(f"[{name}]" in tables["ChaosNLI-M"] for name in ("whole", "part", "tuned"))
    assert "lack one of the three tasks (2)" in tables["Overall"]
    places = [markdown.index(f"\n## {title}\n") for title in ("Results", "Submit", "Cite", "Notes")]
    assert places == sorted(places)


@pytest.mark.parametrize("name", ["README.md", "index.html", "results.json"])
def test_a_file_that_the_board_did_not_write_is_never_replaced(cli, enter, name):
    enter("mine")
    Path(name).write_text("My own notes")
    result = cli("leaderboard", "--out", ".")
    assert (result.code, name in result.err, Path(name).read_text()) == (1, True, "My own notes")


def test_a_board_with_no_entry_and_a_merge_conflict_is_written_anew(cli):
    Path("submissions").mkdir()
    assert board(cli) == {}
    for path in Path("leaderboard").iterdir():
        path.write_text("<<<<<<< HEAD\n" + path.read_text())
    assert (cli("leaderboard", "--repository", "https://example.org/a/b").code, board(cli)) == (0, {})
    assert "No entry yet" in Path("leaderboard/index.html").read_text()


def give_predictor(name, adapter=None):
    """Put into an entry as much of a saved predictor for PK2019 as the board reads."""
    write_jsonl(f"submissions/{name}/predictor.json", [{"obstacle": None, "tasks": {"pk2019": {"adapter": adapter}}}])


def test_an_entry_is_not_offered_without_its_adapters(cli, enter):
    enter("mine")
    folder = f"adapters/{'a' * 16}"
    weights = write_jsonl(f"submissions/mine/{folder}/adapter_model.safetensors", ["weights"])
    give_predictor(
        "mine", {"folder": folder, "files": {weights.name: hashlib.sha256(weights.read_bytes()).hexdigest()}}
    )
    assert board(cli)["mine"]["tasks"]["pk2019"]["predict"].endswith("--predictor submissions/mine --task pk2019")
    weights.write_bytes(b"altered")
    assert board(cli)["mine"]["tasks"]["pk2019"]["predict"] is None
    Path("base").mkdir()
    refused = cli("leaderboard", "--against", "base")
    assert (refused.code, str(weights) in refused.err) == (1, True)


def test_which_model_to_use_names_every_entry_that_no_smaller_one_beats_with_what_it_needs(cli, enter):
    entries = {"huge": (0.3, 2000), "large": (0.6, 1000), "beaten": (2, 500), "base": (1, 200), "small": (1.5, 80)}
    for name, (noise, size) in entries.items():
        needs = ["--download-gb", 5.6, "--memory-gb", 7.5] if name == "huge" else []
        enter(name, "--parameters", size, *needs, noise=noise)
        give_predictor(name)
    enter("no-predictor", "--parameters", 1, noise=0.4)
    board(cli)
    for page, start, end in (("README.md", "## Which", "## Results"), ("index.html", 'id="use"', 'id="submit"')):
        advice = Path("leaderboard", page).read_text().partition(start)[2].partition(end)[0]
        assert re.findall(r"--predictor submissions/(\S+)", advice) == ["huge", "large", "base", "small"]
        assert re.findall(r"(\S+) GB", advice) == ["5.6", "7.5"]


def test_no_mark_goes_to_a_worse_rank_than_one_that_is_clearly_behind(cli, made_up_gold):
    seeds = iter(range(9))
    for name, noises in {"best": (0.5, 0.5, 0.5), "erratic": (0.3, 1, 2.5), "steady": (1, 1, 1)}.items():
        runs = [write_jsonl(f"{name}{at}", noisy_rows("pk2019", next(seeds), noise)) for at, noise in enumerate(noises)]
        assert cli("submit", *runs, "--name", name, "--track", "no-soft-labels").code == 0
        if name != "best":
            erratic = board(cli)["erratic"]["tasks"]["pk2019"]
            assert (erratic["rank"], erratic["level_with_best"]) == ((2, True) if name == "erratic" else (3, False))


def test_the_repository_is_linked_once_it_is_given_and_is_never_guessed(cli, enter, monkeypatch):
    def links():
        return [address in Path("leaderboard", page).read_text() for page in ("README.md", "index.html")]

    enter("mine")
    address = "https://example.org/lab/board"
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://example.org")  # a fork's tests must build the same board
    monkeypatch.setenv("GITHUB_REPOSITORY", "lab/board")
    assert (cli("leaderboard").code, links()) == (0, [False, False])
    assert (cli("leaderboard", "--repository", address).code, links()) == (0, [True, True])
    assert (cli("leaderboard").code, links(), cli("leaderboard", "--check").code) == (0, [True, True], 0)
    assert cli("leaderboard", "--repository", "javascript:alert(1)").code == 2


def test_a_board_keeps_no_resamples_of_a_large_task(cli):
    rows = [{"uid": f"i{n}", "counts": {"a": 1 + n % 5, "b": 3}} for n in range(6000)]
    assert cli("tasks", "new", "big", "--gold", write_jsonl("gold.jsonl", rows)).code == 0
    run = write_jsonl("run.jsonl", [{"uid": row["uid"], "probs": {"a": 0.6, "b": 0.4}} for row in rows])
    assert cli("submit", run, "--name", "mine", "--track", "open", "--task", "big.toml").code == 0
    tracemalloc.start()
    try:
        assert cli("leaderboard", "--task", "big.toml").code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1000 * len(rows) * 8  # the bytes of the task's resamples alone
