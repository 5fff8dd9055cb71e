"""Task files: a user's own votes as a task, with its own table and board."""

import functools
import hashlib
import http.server
import json
import re
import shlex
import shutil
import threading
import tomllib
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from scipy.spatial.distance import cityblock

import dnli_bench
from dnli_baselines import Recalibration, from_function
from support import HOSTILE, ROOT, read_jsonl, snapshot, write_jsonl

SIZE, DEV = 60, 20


def write_votes(path, labels, seed=0):
    """Five votes on each item, whose ids are 0, 1, 2… in every file. Returns the test items' shares, by id."""
    rng = np.random.default_rng(seed)
    votes = [rng.choice(len(labels), 5, p=rng.dirichlet(np.ones(len(labels)))) for _ in range(SIZE)]
    rows = [
        f"{item},secret text {seed} {item},rater{rater},{labels[vote]},{'dev' if item < DEV else 'test'}"
        for item in range(SIZE)
        for rater, vote in enumerate(votes[item])
    ]
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(["item,text,annotator,label,split", *rows]) + "\n")
    return {str(item): np.bincount(votes[item], minlength=len(labels)) / 5 for item in range(DEV, SIZE)}


@pytest.fixture
def lab(cli):
    """Two tasks whose ids collide, and whose labels and metrics differ."""
    shares = write_votes("gold/irony.csv", ["plain", "ironic"])
    write_votes("gold/stars.csv", ["1", "2", "3"], seed=1)
    irony = ["--gold", "gold/irony.csv", "--gold-labels", "plain,ironic", "--metric", "manhattan", "--title", HOSTILE]
    assert cli("tasks", "new", "irony", *irony, "--description", HOSTILE, "--citation", f"```\n{HOSTILE}").code == 0
    assert cli("tasks", "new", "stars", "--gold", "gold/stars.csv", "--ordinal", "--metric", "wasserstein").code == 0
    return shares


BOTH = ["--task", "irony.toml", "--task", "stars.toml"]


def leaning(task="irony", share=0.7):
    return [{"uid": str(item), **({"task": task} if task else {}), "probs": [share, 1 - share]} for item in range(SIZE)]


def test_a_task_file_scores_as_its_gold_does_after_the_folder_is_moved(cli, lab, monkeypatch):
    write_jsonl("run.jsonl", leaning(None))
    flags = cli("score", "run.jsonl", "--gold", "gold/irony.csv", "--gold-labels", "plain,ironic", "--format", "json")
    Path("moved").mkdir()
    for name in ("gold", "irony.toml"):
        shutil.move(name, "moved")
    monkeypatch.chdir("moved/gold")
    found = cli("score", "../../run.jsonl", "--task", "../irony.toml", "--format", "json")
    assert found.json["tasks"]["irony"]["metrics"] == flags.json["tasks"]["custom"]["metrics"]
    assert found.value("manhattan") == pytest.approx(np.mean([cityblock(each, [0.7, 0.3]) for each in lab.values()]))
    assert re.search(r"irony +40 +Manhattan", cli("score", "../../run.jsonl", "--task", "../irony.toml").out)


def test_one_run_holds_tasks_whose_ids_collide(cli, lab):
    assert cli("baseline", "chance", *BOTH, "--task", "demo").code == 0
    for command in ("score", "validate"):
        found = cli(command, "chance.jsonl", *BOTH, "--task", "demo", "--format", "json")
        assert list(found.json["tasks"]) == ["irony", "stars", "demo"]
    alone = cli("score", "chance.jsonl", "--task", "stars.toml", "--format", "json")
    assert (list(alone.json["tasks"]), alone.json["warnings"]) == (["stars"], [])
    assert [row["task"] for row in map(json.loads, cli("tasks", "export", "stars.toml").out.splitlines())] == [
        "stars"
    ] * SIZE
    assert "SHA-256 verified" in cli("tasks", "fetch", "stars.toml").out
    assert cli("score", "chance.jsonl", *BOTH, "--by", "split").code == 2


def test_a_row_whose_task_is_ambiguous_is_refused_with_a_flag_that_works(cli, lab):
    cli("baseline", "chance", *BOTH)
    table = ["table", "chance.jsonl", write_jsonl("theirs.jsonl", leaning(None)), *BOTH, "--format", "json"]
    refused = cli(*table)
    assert (refused.code, "theirs.jsonl:1" in refused.err) == (1, True)
    flag = shlex.split(re.search(r"--columns \S+", refused.err)[0])
    write_jsonl("stated.jsonl", leaning())
    assert cli(*table, *flag).out == cli(*table[:2], "theirs=stated.jsonl", *table[3:]).out != ""


def test_a_run_for_another_task_is_never_scored_by_its_ids(cli, lab):
    result = cli("score", write_jsonl("run.jsonl", leaning("humour")), "--task", "irony.toml")
    assert (result.code, '"humour"' in result.err) == (1, True)


@pytest.mark.parametrize(
    ("own", "flag", "warns"), [(None, "Irony", False), ("irony", "IRONY", False), ("stars", "irony", True)]
)
def test_a_stated_task_wins_in_any_case_with_a_warning_if_the_rows_name_another(cli, lab, own, flag, warns):
    run = write_jsonl("run.jsonl", leaning(own))
    result = cli("score", run, "--task", "irony.toml", "--columns", f"task=@{flag}", "--format", "json")
    assert result.value("manhattan") == pytest.approx(np.mean([cityblock(each, [0.7, 0.3]) for each in lab.values()]))
    assert any("run.jsonl:1" in each and '"stars"' in each for each in result.json["warnings"]) == warns


def test_five_numbered_columns_on_two_labels_are_refused_for_their_number(cli, lab):
    Path("run.csv").write_text("uid,1,2,3,4,5\n30,0.2,0.2,0.2,0.2,0.2\n")
    message = cli("score", "run.csv", "--task", "irony.toml", "--allow-partial").err
    assert [word in message for word in ("run.csv:2", "irony.toml", "--label-order")] == [True, True, False]


def test_changed_gold_is_refused_until_it_is_pinned_again(cli, lab):
    cli("baseline", "chance", "--task", "irony.toml")
    before = Path("irony.toml").read_text().splitlines()
    write_votes("gold/irony.csv", ["plain", "ironic"], seed=5)
    refused = cli("score", "chance.jsonl", "--task", "irony.toml")
    assert (refused.code, refused.out) == (1, "")
    assert cli(*shlex.split(refused.err.rpartition("dnli-bench ")[2])).code == 0
    assert len(cli("score", "chance.jsonl", "--task", "irony.toml", "--format", "json").json["warnings"]) == 1
    assert [line[:6] for line in Path("irony.toml").read_text().splitlines() if line not in before] == [
        "sha256",
        "data =",
    ]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("format = 1", "format = 1\nlables = 2", '"lables"'),
        ("format = 1", "format = 2", "format"),
        ("format = 1", "", "format"),
        ('"stars"', '"ChaosNLI-M"', '"chaosnli-m"'),
        ('"stars"', '"custom"', '"custom"'),
        ('"stars"', '"../x"', "../x"),
        ('"stars"', '"Irony"', '"Irony"'),
        ('"gold/', '"/gold/', "/gold/"),
        ('"gold/', '"gone/', "gone/"),
        ("format = 1", 'format = 1\nurl = "file:///votes.csv"', "https://"),
        ("ordinal = true", "ordinal = false", "wasserstein"),
        ('vote = "label"', 'vote = "lable"', "lable"),
        ('vote = "label"', 'vot = "label"', '"vot"'),
        ('"2",', "2,", 'labels = ["1", "2", "3"]'),
        ("[columns]", "[columns", "TOML"),
    ],
)
def test_a_faulty_task_file_is_refused(cli, lab, old, new, said):
    Path("stars.toml").write_text(Path("stars.toml").read_text().replace(old, new, 1))
    result = cli("tasks", "describe", "irony.toml", "stars.toml")
    assert (result.code in (1, 2), result.out, said in result.err) == (True, "", True), result.err


def test_new_replaces_nothing_and_no_output_replaces_the_gold(cli, lab):
    before = snapshot(".")
    assert "--force" in cli("tasks", "new", "irony", "--gold", "gold/stars.csv").err
    assert cli("tasks", "new", "unli", "--gold", "gold/stars.csv").code == 1
    assert cli("tasks", "export", "irony.toml", "-o", "gold/irony.csv").code != 0
    assert cli("baseline", "chance", "--task", "irony.toml", "-o", "irony.toml").code != 0
    assert snapshot(".") == before


def test_a_replaced_task_file_keeps_what_is_not_given_again(cli, lab):
    assert cli("tasks", "new", "irony", "--gold", "gold/stars.csv", "--force", "--description", "New.").code == 0
    task = dnli_bench.load_task("irony.toml")
    assert (task.labels, task.description, task.main_metric) == (("1", "2", "3"), "New.", "manhattan")
    assert ("<script>" in task.title, task.citation) == (True, f"```\n{HOSTILE}")


def test_an_order_of_labels_that_nobody_stated_is_not_made_up(cli):
    write_votes("gold/irony.csv", ["plain", "ironic"])
    cli("tasks", "new", "irony", "--gold", "gold/irony.csv")
    command = ["score", write_jsonl("run.jsonl", leaning()), "--task", "irony.toml"]
    assert ("--label-order" in cli(*command).err, cli(*command).code) == (True, 1)
    assert cli(*command, "--label-order", "plain,ironic").code == 0


def test_two_golds_of_one_name_are_not_fitted_as_one(lab):
    golds = [dnli_bench.load_gold(f"gold/{name}.csv") for name in ("irony", "stars")]
    with pytest.raises(dnli_bench.UsageError, match="custom"):
        Recalibration(from_function(lambda items: [], "plain,ironic")).fit(golds)


def test_a_download_is_checked_against_its_hash(cli, lab, monkeypatch):
    monkeypatch.delenv("DNLI_BENCH_MIRROR")
    Path("gold").rename("served")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path("served").resolve())
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("irony", "stars"):
            address = f'url = "http://127.0.0.1:{server.server_port}/irony.csv"\n'
            Path(f"{name}.toml").write_text(address + Path(f"{name}.toml").read_text())
        right, wrong = (cli("tasks", "describe", f"{name}.toml", "--format", "json") for name in ("irony", "stars"))
        server.shutdown()
    assert right.json["tasks"]["irony"]["votes"] == 5 * SIZE
    assert (wrong.code, "irony.csv" in wrong.err) == (3, True)


def test_the_schema_takes_what_new_writes_and_only_metrics_that_are_scored(cli, lab):
    schema = cli("schema", "task").json
    jsonschema.validate(tomllib.loads(Path("irony.toml").read_text()), schema)
    scored = dnli_bench.score({str(item): [0.5, 0.3, 0.2] for item in range(SIZE)}, "stars.toml").tasks["stars"].metrics
    offered = set(schema["properties"]["metric"]["enum"])
    assert {"jsd", "kl", "accuracy", "wasserstein"} <= offered <= {*scored, "annotator_error"}


@pytest.fixture
def board(cli, lab):
    cli("baseline", "chance", *BOTH)
    near = [{"uid": uid, "task": "irony", "probs": (0.4 * shares + 0.3).tolist()} for uid, shares in lab.items()]
    for name, run, tasks in (("even", "chance.jsonl", BOTH), ("near", write_jsonl("near.jsonl", near), BOTH[:2])):
        result = cli("submit", run, "--name", name, "--track", "no-soft-labels", "--author", name, *tasks)
        assert (result.code, "ChaosNLI" in result.out) == (0, False), result.err
    result = cli("leaderboard", *BOTH, "--title", f"Our task {HOSTILE}")
    assert result.code == 0, result.err
    return json.loads(Path("leaderboard/results.json").read_text())


def test_a_board_ranks_by_its_tasks_metrics_and_holds_no_gold_and_no_word_of_the_benchmark(
    cli, lab, board, monkeypatch
):
    even, near = (entry["tasks"] for entry in board["entries"])
    expected = np.mean([cityblock(shares, 0.4 * shares + 0.3) for shares in lab.values()])
    assert next(iter(near["irony"]["metrics"].items()))[1]["value"] == round(expected, 4)
    assert (near["irony"]["rank"], even["irony"]["rank"], next(iter(even["stars"]["metrics"]))) == (1, 2, "wasserstein")
    rng = np.random.default_rng(1)
    noise = np.mean([cityblock(p, rng.multinomial(5, p) / 5) for p in rng.dirichlet([1, 1], 4000)])
    assert board["references"]["irony"]["vote_noise"]["manhattan"] == pytest.approx(noise, abs=0.04)
    for path in (path for folder in ("leaderboard", "submissions") for path in Path(folder).rglob("*.*")):
        text = re.sub(r"(?s)<(style|script)>.*?</\1>", "", path.read_text(encoding="utf-8"))
        assert not re.search(r"(?i)chaos|paper|secret text|rater\d|\bNLI\b", text), path
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("gold")
        places = ["--task", "../irony.toml,../stars.toml", "--submissions", "../submissions", "--out", "../leaderboard"]
        assert cli("leaderboard", *places, "--title", f"Our task {HOSTILE}", "--check").code == 0
    assert cli("leaderboard", *BOTH).code == 0
    Path("none").mkdir()
    assert "follow the rules" in cli("leaderboard", *BOTH, "--against", "none").out


def test_a_strangers_title_stays_text_on_the_page(board, visit):
    page = visit("leaderboard/index.html")
    assert "<script>alert(1)</script>" in page.locator("h1").inner_text()
    page.select_option("#task", "stars")
    assert page.locator("section[data-task]:visible tr.ceiling th").inner_text().startswith("Vote noise")
    prose = re.sub(r"(?s)````bibtex.*?````\n", "", Path("leaderboard/README.md").read_text(encoding="utf-8"))
    assert "<script>" not in prose


def test_the_manuals_commands_run_as_printed(cli):
    write_votes("votes.csv", ["plain", "ironic"])
    page = "".join(
        (ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("task-files.md", "publish-board.yml")
    )
    page = page.replace("$GITHUB_SERVER_URL/$GITHUB_REPOSITORY", "https://example.org/lab/irony")
    lines = re.findall(r"(?m)^(?: +- run: )?dnli-bench (.*)$", page)
    assert [cli(*shlex.split(line)).code for line in lines] == [0] * 8
    assert "The irony shared task" in Path("leaderboard/index.html").read_text(encoding="utf-8")
    assert len(read_jsonl("submissions/even/runs/run1.jsonl")) == SIZE


def test_three_lewidi_sets_give_their_known_values_in_one_table(cli, shared):
    folder = shared / "corpora/lewidi"
    cli("tasks", "new", "hs", "--gold", folder / "HS-Brexit_test.json", "--gold-dev", folder / "HS-Brexit_dev.json")
    for name in ("Paraphrase", "CSC"):
        cli("tasks", "new", name, "--gold", folder / f"{name}_test.json", "--ordinal")
    tasks = ["--task", "hs.toml,Paraphrase.toml,CSC.toml"]
    cli("baseline", "chance", *tasks)
    theirs = shared / "predictions/lewidi/Paraphrase_test_soft.tsv"
    table = cli("table", "chance.jsonl", theirs, *tasks, "-m", "jsd,manhattan,wasserstein", "--digits", 5, "--wide").out
    uniform = "0.36371 0.80560 0.62616 1.50909 3.13545 0.49892 1.07765 1.34549"
    assert re.findall(r"\d\.\d{5}", table)[:9] == [*uniform.split(), "0.46948"]
    assert "1.60517" in table


def test_a_board_names_the_version_of_its_gold_which_changes_with_the_order_of_the_labels(cli, lab):
    assert cli("baseline", "chance", "--task", "stars.toml", "-o", "even.jsonl").code == 0
    entry = ["--name", "even", "--track", "no-soft-labels", "--author", "Kim"]
    assert cli("submit", "even.jsonl", *entry, "--task", "stars.toml").code == 0
    assert cli("leaderboard", "--task", "stars.toml").code == 0
    before = dnli_bench.load_task("stars.toml")
    for name in ("README.md", "results.json", "index.html"):
        assert before.data in Path("leaderboard", name).read_text(encoding="utf-8")
    Path("stars.toml").write_text(re.sub(r'"1",(\s+"2",\s+)"3"', r'"3",\1"1"', Path("stars.toml").read_text()))
    assert cli("tasks", "pin", "stars.toml").code == 0
    after = dnli_bench.load_task("stars.toml")
    assert (after.labels, after.data != before.data) == (("3", "2", "1"), True)


def test_an_edit_that_would_swap_the_counts_is_refused_until_it_is_pinned(cli):
    write_jsonl("votes.jsonl", [{"uid": "a", "counts": [3, 1]}])
    task = dnli_bench.new_task("t", "votes.jsonl", "t.toml", labels="yes,no")
    assert (task.main_metric, 'metric = "kl"' in Path("t.toml").read_text()) == ("kl", True)
    assert task.data != dnli_bench.load_gold("votes.jsonl", labels="no,yes", columns=task.columns).data
    Path("t.toml").write_text(re.sub(r'"yes",(\s+)"no"', r'"no",\1"yes"', Path("t.toml").read_text()))
    with pytest.raises(dnli_bench.InputError, match="tasks pin"):
        dnli_bench.load_task("t.toml")
    assert cli("tasks", "pin", "t.toml").code == 0
    assert cli("tasks", "describe", "t.toml", "--format", "json").json["tasks"]["t"]["shares"] == {
        "no": 0.75,
        "yes": 0.25,
    }


def test_a_task_file_keeps_every_choice_of_rows_people_and_parts(cli):
    write_votes("votes.csv", ["plain", "ironic"])
    flags = ["--gold", "votes.csv", "--keep", "split=test", "--drop-annotator", "rater0", "--make-splits", "50,25,25"]
    assert cli("tasks", "new", "t", *flags, "--split-seed", "3").code == 0
    task = dnli_bench.load_task("t.toml")
    assert (len(task.train), len(task.dev), len(task.test), task.everything.vote_totals.sum()) == (20, 10, 10, 160)
    options = {"keep": {"split": "test"}, "drop_annotators": "rater0", "make_splits": (50, 25, 25)}
    assert task.test.uids == dnli_bench.load_gold("votes.csv", split_seed=3, **options).test.uids


COUNTS = 'counts = "yes+no"'


@pytest.mark.parametrize(
    ("content", "columns", "dev", "test"),
    [
        ("uid,text,split,yes,no\na,one,gold,3,1\na,one,gold,3,1\nb,two,dev,0,4\n", COUNTS, ("b",), ("a#1", "a#2")),
        ("uid,text,votes\na,one,yes;no\na,one,yes;no\n", 'votes = "votes"', (), ("a#1", "a#2")),
        ("uid,split,yes,no\na,train,3,1\nb,dev,0,4\nc,other,2,2\n", COUNTS, ("b",), ("c",)),
        ("uid,yes,no\na,3,1\nb,0,4\nMean,1.5,2.5\n", COUNTS, (), ("a", "b")),
        ("uid,yes,no\na,1,0\nb,0,1\nc,1,0\nd,2,1\n", COUNTS, (), ("a", "b", "c", "d")),
    ],
)
def test_a_task_file_that_pins_no_reading_keeps_the_items_that_it_was_scored_with(content, columns, dev, test):
    Path("votes.csv").write_text(content)
    digest = hashlib.sha256(Path("votes.csv").read_bytes()).hexdigest()
    Path("t.toml").write_text(
        f'format = 1\nname = "t"\ngold = "votes.csv"\nsha256 = "{digest}"\nlabels = ["yes", "no"]\n'
        f'[columns]\nitem = "uid"\n{columns}\n'
    )
    task = dnli_bench.load_task("t.toml")
    assert (task.dev.uids, task.test.uids) == (dev, test)


def test_pinning_again_names_a_new_column_that_the_task_file_leaves_out(cli):
    Path("votes.csv").write_text("uid,kim,lee\na,yes,no\nb,no,no\n")
    assert cli("tasks", "new", "irony", "--gold", "votes.csv", "--gold-columns", "votes=kim+lee").code == 0
    Path("votes.csv").write_text("uid,kim,lee,sam\na,yes,no,no\nb,no,no,yes\n")
    assert '"sam"' in cli("tasks", "pin", "irony.toml").err
