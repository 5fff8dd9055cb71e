import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import dnli_bench
from dnli_bench.cli.app import COMMANDS
from support import HOSTILE, noisy_rows, read_jsonl, write_jsonl


@pytest.fixture
def run():
    return write_jsonl("run.jsonl", noisy_rows("demo"))


@pytest.mark.parametrize("command", [*COMMANDS, "tasks fetch", "tasks export"])
def test_every_commands_help_shows_an_example(cli, command):
    assert f"dnli-bench {command}" in cli(*command.split(), "--help").out.partition("Example")[2]


def test_version(cli):
    assert cli("--version").out == f"dnli-bench {dnli_bench.__version__}\n"


def test_the_json_has_the_documented_shape(cli, real_data):
    cli("baseline", "chance")
    result = cli("score", "chance.jsonl", "--format", "json").json
    assert (
        result["signature"]
        == f"dnli-bench:{dnli_bench.__version__}|split:test|jsd:distance,ln|floor:1e-15|bs:1000,seed0"
    )
    assert (result["format"], result["warnings"], result) == (1, [], dnli_bench.score("chance.jsonl").to_dict())
    task = result["tasks"]["chaosnli-m"]
    assert [task[key] for key in ("split", "n", "partial", "data")] == ["test", 1499, False, "8eb49b58"]
    assert [task["human"][key] for key in ("jsd", "kl", "accuracy")] == [0.0695, 0.0381, 0.86]
    assert len(task["metrics"]) == 13
    assert result["tasks"]["unli"]["metrics"]["pearson"] == {"value": None, "ci": None}
    assert result["tasks"]["pk2019"]["human"] is None
    dev = cli("score", "chance.jsonl", "--split", "dev", "--format", "json")
    assert ({task["n"] for task in dev.json["tasks"].values()}, dev.err.count("no dev split")) == ({100}, 2)
    assert cli("score", "chance.jsonl", "--task", "pk2019").err == ""


def test_all_formats_show_the_same_figure(cli, run):
    value = cli("score", run, "--format", "json").value()
    assert float(next(csv.DictReader(io.StringIO(cli("score", run, "--format", "csv").out)))["value"]) == value
    assert f"{value:.4f} [" in cli("score", run).out
    assert f"| demo | 40 | JSD | {value:.4f} [" in cli("score", run, "--format", "markdown").out


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json"])
@pytest.mark.parametrize("command", [["score"], ["validate"], ["compare", "part.jsonl"]])
def test_partial_results_say_so_in_every_format(cli, command, format):
    write_jsonl("part.jsonl", noisy_rows("demo")[:-1])
    assert cli(*command, "part.jsonl", "--format", format).code == 1
    out = cli(*command, "part.jsonl", "--format", format, "--allow-partial").out
    assert {"csv": ",true", "json": '"partial": true'}.get(format, "PARTIAL") in out


def test_a_file_name_stays_text_in_every_format(cli, run):
    name = write_jsonl(HOSTILE.replace("/", ""), noisy_rows("demo", seed=1))
    table, markdown, sheet = (
        cli("compare", run, name, "--format", format).out for format in ("table", "markdown", "csv")
    )
    assert "=a|b <script>alert(1)<script> [red]x[red] \\x1b[31m" in table
    assert "=a\\|b &lt;script&gt;" in markdown
    assert next(csv.DictReader(io.StringIO(sheet)))["b"].startswith("'=a|b <script>")
    assert "seeds of one method" in table


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json"])
@pytest.mark.parametrize(
    "command",
    [
        "tasks describe --gold gold.csv",
        "score run.jsonl --gold gold.csv --by by.csv:{}kind",
        "table run.jsonl --gold gold.csv --by by.csv:{}kind",
        "validate gold.csv --gold gold.csv --columns probs=absent",
    ],
)
def test_no_control_code_of_a_file_reaches_the_terminal(cli, command, format):
    code = "\x1b]0;x\x07\x9b2J"
    Path("gold.csv").write_text(f"uid,count_a{code},count_b\n" + "".join(f"u{n},{n},3\n" for n in range(9)), "utf-8")
    Path("by.csv").write_text(f"uid,{code}kind\n" + "".join(f"u{n},{code}{n % 2}\n" for n in range(9)), "utf-8")
    made = cli("baseline", "chance", "--gold", "gold.csv", "-o", "run.jsonl")
    result = cli(*command.format(code).split(), "--format", format)
    assert (made.code, result.code) == (0, int(command.startswith("validate"))), result.err
    assert set(made.out + made.err + result.out + result.err) & set("\x1b\x07\x9b") == set()


def test_what_the_product_writes_follows_the_published_schema(cli, run):
    schema = json.loads(cli("schema").out)
    cli("baseline", "chance", "--task", "demo")
    for row in read_jsonl("chance.jsonl"):
        jsonschema.validate(row, schema)
    assert cli("validate", "--strict", "chance.jsonl").code == 0
    write_jsonl("loose.jsonl", [{"id": row["uid"], "probs": row["probs"]} for row in read_jsonl(run)])
    assert (cli("validate", "loose.jsonl").code, cli("validate", "--strict", "loose.jsonl").code) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("score absent.jsonl", 1),
        ("score .", 1),
        ("score run.jsonl --task nope", 2),
        ("score run.jsonl --split nope", 2),
        ("score run.jsonl --task unli --data-dir nowhere", 3),
        ("compare run.jsonl", 2),
        ("baseline nope", 2),
        ("baseline chance --task demo --passes 3", 2),
        ("baseline chance --task demo -o run.jsonl/x", 1),
        ("baseline recalibration --from run.jsonl -o run.jsonl", 1),
        ("report run.jsonl -o run.jsonl", 1),
    ],
)
def test_exit_codes(cli, run, arguments, code):
    before = run.read_bytes()
    result = cli(*arguments.split())
    assert (result.code, result.out, run.read_bytes()) == (code, "", before)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)  # Python then takes it for not installed
    result = cli("baseline", "softmax", "--task", "demo")
    assert (result.code, 'pip install ".[baselines]"' in result.err) == (3, True)


def without(modules, *arguments):
    code = f"import sys; sys.modules.update(dict.fromkeys({modules!r})); from dnli_bench.cli.app import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, timeout=120)


def test_splits_are_made_and_checked_without_any_extra():
    extras = ["torch", "transformers", "datasets", "scipy", "matplotlib", "sklearn", "pandas", "pyarrow"]
    write_jsonl("data.jsonl", [{"writer": n % 5, "text": f"t{n}"} for n in range(20)])
    split = without(extras, "audit-split", "data.jsonl", "-o", "out")
    checked = without(extras, "audit-overlap", "out/train.jsonl", "out/test.jsonl")
    assert (split.returncode, checked.returncode) == (0, 0), split.stderr + checked.stderr


def test_the_demo_runs_without_torch_and_its_core_without_any_extra():
    heavy = ["torch", "transformers", "datasets", "evaluate"]
    core = without([*heavy, "scipy", "matplotlib", "sklearn"], "demo")
    assert (core.returncode, "$ dnli-bench compare" in core.stdout) == (0, True), core.stderr
    whole = without(heavy, "demo", "-o", "kept")
    assert (whole.returncode, Path("kept/report.html").is_file()) == (0, True), whole.stderr
    assert "model-labelled" in whole.stdout
