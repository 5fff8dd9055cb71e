"""The methods from Python, on functions and saved predictions, which need no torch."""

import gzip
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy

import dnli_bench
from dnli_baselines import (
    Chance,
    DeepEnsemble,
    Fitting,
    LanguageModel,
    MCDropout,
    Recalibration,
    Softmax,
    Stacked,
    Training,
    from_function,
    load,
)
from dnli_bench import DnliError, InputError, UsageError
from support import LABELS, noisy_rows, read_meta, read_probs, snapshot, write_jsonl

DEMO = dnli_bench.load_task("demo")
PAIRS = list(DEMO.full.texts)


def logits_for(seed, scale=3.0):
    return scale * (np.log(DEMO.full.human + 0.05) + np.random.default_rng(seed).normal(0, 0.7, (60, 3)))


def model_of(values, labels=LABELS, returns="logits", **options):
    rows = dict(zip(PAIRS, values, strict=True))
    return from_function(lambda pairs: [rows[pair] for pair in pairs], labels, returns=returns, **options)


def test_a_function_is_recalibrated_in_the_tasks_order_of_labels():
    logits, human = logits_for(0), DEMO.dev.human
    best = minimize_scalar(lambda t: -(human * np.log(softmax(logits[:20] / t, axis=1))).sum(), bounds=(0.1, 50)).x
    fitted = Recalibration(model_of(logits[:, ::-1], LABELS[::-1], batch_size=7), objective="kl").fit(DEMO)
    np.testing.assert_allclose(fitted.predict(PAIRS), softmax(logits / best, axis=1), atol=1e-5)
    fitted.run().save("mine.jsonl")
    np.testing.assert_allclose(read_probs("mine.jsonl"), softmax(logits / best, axis=1), atol=1e-5)
    assert dnli_bench.score(fitted.run()).to_dict() == dnli_bench.score("mine.jsonl").to_dict()
    assert read_meta("mine.jsonl")["tasks"]["demo"]["fitted"]["temperature"] == pytest.approx(best, abs=1e-4)


def test_a_function_sees_each_items_texts_once_a_fit_and_nothing_else():
    seen = []
    mine = from_function(lambda pairs: seen.extend(pairs) or logits_for(0)[: len(pairs)], LABELS, returns="logits")
    Recalibration(mine).fit(DEMO).run()
    assert seen == PAIRS
    Recalibration(mine).fit(DEMO, split="dev")
    assert seen == PAIRS + PAIRS[:20]
    assert "not timed: <lambda>" in Recalibration(mine).plan(DEMO)
    assert len(seen) == 80


def test_a_functions_track_is_unknown_unless_it_is_stated():
    assert Softmax(model_of(logits_for(0))).fit(DEMO).run().track == "unknown"
    run = Recalibration(model_of(logits_for(0), name="mine")).fit(DEMO).run()
    assert (run.track, run.meta["track"], run.meta["unknown_tracks"]) == ("unknown", "dev-soft-labels", ["mine"])
    stated = Recalibration(model_of(logits_for(0), track="extra-soft-labels")).fit(DEMO).run()
    assert (stated.track, "unknown_tracks" in stated.meta) == ("extra-soft-labels", False)


def with_row(values, row, value):
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (model_of(logits_for(0)[:, :2]), r"item 0 .* shape \(60, 2\).* \(60, 3\)"),
        (model_of(with_row(logits_for(0), 41, np.nan)), f"item 41 .*{PAIRS[41][1][:20]}.*NaN"),
        (model_of(with_row(logits_for(0), 3, -np.inf)), "item 3 "),
        (model_of(logits_for(0), returns="probs"), 'item 0 .* returns="logits"'),
        (model_of(with_row(softmax(logits_for(0), axis=1), 7, 0.5), returns="probs"), "item 7 .* sum to 1"),
        (model_of(softmax(logits_for(0), axis=1)), 'returns="probs"'),
        (model_of(logits_for(0), ["yes", "maybe", "no"]), "the task's labels"),
        (model_of(logits_for(0)[:, :2], ["entailment", "contradiction"]), "the task's labels"),
        (model_of([{"label": "entailment"}] * 60), "no array of numbers"),
        (lambda pairs: pairs, "from_function"),
    ],
)
def test_a_faulty_function_is_refused_with_the_item_and_the_remedy(model, said):
    with pytest.raises(DnliError, match=said):
        Recalibration(model).fit(DEMO)


@pytest.mark.parametrize("columns", [LABELS, [f"P({label})" for label in LABELS], [2, 1, 0]])
def test_a_data_frames_columns_must_be_the_stated_labels_in_order(columns):
    import pandas

    mine = from_function(lambda pairs: pandas.DataFrame([[0.7, 0.2, 0.1]] * len(pairs), columns=columns), "c,n,e")
    with pytest.raises(InputError, match="in that order"):
        Softmax(mine).fit(DEMO).run()


def test_a_function_may_reuse_its_output_array():
    rows, buffer = dict(zip(PAIRS, logits_for(0), strict=True)), np.zeros((10, 3))

    def reusing(pairs):
        buffer[:] = [rows[pair] for pair in pairs]
        return buffer

    found = Softmax(from_function(reusing, LABELS, returns="logits", batch_size=10)).fit(DEMO).predict(PAIRS)
    np.testing.assert_allclose(found, softmax(logits_for(0), axis=1))


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Recalibration(objective="mse"), "kl or jsd"),
        (lambda: MCDropout(passes=0), "whole number from 1"),
        (lambda: MCDropout(dropout=0), "--dropout"),
        (lambda: Stacked(passes=2, dropout=1.0), "--dropout"),
        (lambda: MCDropout(fitting=Fitting(dev_size=10)), "--dev-size cannot be used without --tune-rate"),
        (lambda: Stacked(fitting={"dev_size": 10}), "takes a dnli_baselines.Fitting"),
        (lambda: Fitting(oracle=True, dev_size=10), "with --oracle"),
        (lambda: MCDropout(model_of(logits_for(0))).fit(DEMO), "needs a classifier"),
        (lambda: Softmax(model_of(logits_for(0)), training=Training(train="a.csv")).fit(DEMO), "--train need training"),
        (lambda: Recalibration(model_of(logits_for(0))).fit(replace(DEMO, name="custom", dev_size=0)), "dev=FILE"),
        (lambda: Softmax(model_of(logits_for(0))).fit(DEMO).save("kept"), "is a Python function"),
        (lambda: Chance().fit(DEMO).save_weights("kept"), r"no weights to save.*training=Training\(train=FILE\)"),
        (lambda: Softmax(Chance().fit(DEMO).run()).fit(DEMO).predict(PAIRS), "cannot answer for new texts"),
    ],
)
def test_what_cannot_work_says_what_to_do(make, said):
    with pytest.raises(UsageError, match=said):
        make()
    assert not Path("kept").exists()


def test_predictors_methods_runs_and_files_are_all_members():
    first, second = model_of(logits_for(0), track="no-soft-labels"), model_of(logits_for(1), track="no-soft-labels")
    warm = Recalibration(first, fitting=Fitting(oracle=True)).fit(DEMO)
    warm.run().save("warm.jsonl")
    expected = (warm.predict(PAIRS) + softmax(logits_for(1), axis=1)) / 2
    unfitted = Recalibration(first, fitting=Fitting(oracle=True))
    for member in (warm, unfitted, warm.run(), "warm.jsonl", dnli_bench.read_predictions("warm.jsonl")):
        run = DeepEnsemble([member, second]).fit(DEMO).run()
        run.save("mean.jsonl")
        np.testing.assert_allclose(read_probs("mean.jsonl"), expected, atol=1e-8)
        assert (run.track, "unknown_tracks" in run.meta) == ("open", False)


def own_task(metric, ties=False):
    """The demo as a user's gold. With `ties`, the first two labels of every item have the same votes."""
    full = DEMO.full
    if ties:
        human = np.column_stack([*[full.human[:, :2].mean(axis=1)] * 2, full.human[:, 2]])
        full = replace(full, human=human, majority=human.argmax(1), right=human == human.max(1, keepdims=True))
    return replace(DEMO, name="mine", full=full, main_metric=metric)


def in_order(task, order):
    """The same gold with its labels in another order."""
    full, human = task.full, task.full.human[:, order]
    inputs = replace(full.inputs, labels=tuple(LABELS[at] for at in order))
    right = None if full.right is None else full.right[:, order]
    return replace(task, full=replace(full, inputs=inputs, human=human, majority=human.argmax(1), right=right))


def fitted_on(task, method):
    return method.fit(task).run().meta["tasks"][task.name]["fitted"]


@pytest.mark.parametrize(
    ("task", "hard", "of_temperature", "of_stack"),
    [
        (DEMO, False, "kl", "jsd"),
        (own_task("kl"), False, "kl", "kl"),
        (own_task("jsd"), False, "jsd", "jsd"),
        (own_task("jsd"), True, "kl", "kl"),
        (own_task("brier"), False, "kl", "kl"),
    ],
)
def test_the_default_objective_follows_the_main_metric(task, hard, of_temperature, of_stack):
    logits, fitting = logits_for(0), Fitting(hard_labels=hard)
    human = np.eye(3)[DEMO.dev.majority] if hard else DEMO.dev.human
    formula = {"kl": entropy, "jsd": jensenshannon}[of_temperature]
    best = min(np.geomspace(0.1, 30, 500), key=lambda t: formula(human, softmax(logits[:20] / t, 1), axis=1).mean())
    assert fitted_on(task, Recalibration(model_of(logits), fitting=fitting))["temperature"] == pytest.approx(best, 0.01)
    stack = Stacked(model_of(logits), fitting=replace(fitting, dev_size=2))
    assert fitted_on(task, stack)["objective"] == of_stack


def test_hard_labels_share_a_tie_in_any_order_of_the_labels():
    task, logits = own_task("kl", ties=True), logits_for(0)
    shares = task.dev.right / task.dev.right.sum(axis=1, keepdims=True)
    best = minimize_scalar(lambda t: -(shares * np.log(softmax(logits[:20] / t, axis=1))).sum(), bounds=(0.1, 50)).x
    method = Recalibration(model_of(logits), fitting=Fitting(hard_labels=True))
    for order in ([0, 1, 2], [1, 2, 0]):
        assert fitted_on(in_order(task, order), method)["temperature"] == pytest.approx(best, abs=1e-3)


def test_a_language_model_is_shown_no_tied_example():
    task, method = own_task("kl", ties=True), LanguageModel("any", endpoint="http://localhost:1/v1", shots=2)
    untied = task.dev.right.sum(axis=1) == 1
    plan = method.plan(task)
    shown = [row for row, (_, hypothesis) in enumerate(task.dev.texts) if hypothesis in plan and row]
    assert len(shown) == 2
    assert untied[shown].all()


def test_a_predictor_serves_a_task_whose_labels_are_in_another_order():
    fitted = Stacked(Chance(), fitting=Fitting(dev_size=3)).fit(DEMO)  # its bias is all that it knows
    task = in_order(own_task("kl"), [2, 0, 1])
    fitted.save("inner")
    Softmax("inner").fit(task).save("outer")
    expected = fitted.predict(PAIRS)[:, [2, 0, 1]]
    assert expected[0].std() > 0.01
    np.testing.assert_allclose(load("outer").predict(PAIRS), expected)
    fitted.run(task).save("run.jsonl")
    np.testing.assert_allclose(read_probs("run.jsonl"), expected, atol=1e-9)


def test_the_columns_of_predict_are_its_labels_whichever_fit_answers():
    tasks = [DEMO, in_order(own_task("kl"), [2, 0, 1])]
    fitted = Softmax(model_of(logits_for(0))).fit(tasks)
    assert fitted.labels == LABELS
    np.testing.assert_allclose(fitted.predict(PAIRS, task="mine"), softmax(logits_for(0), axis=1))


def test_saved_predictions_answer_for_no_other_gold_even_if_it_has_no_texts():
    votes = {"count_yes": 3, "count_no": 1}
    first, second = (
        dnli_bench.load_gold(write_jsonl(f"{uids}.jsonl", [{"uid": uid, **votes} for uid in uids]))
        for uids in ("ab", "cd")
    )
    rows = [{"uid": uid, "probs": {"yes": share, "no": 1 - share}} for uid, share in (("a", 0.25), ("b", 0.5))]
    fitted = Softmax(write_jsonl("run.jsonl", rows)).fit(first)
    assert len(fitted.run(first)) == 2
    with pytest.raises(UsageError, match="other gold"):
        fitted.run(second)


def test_an_ensembles_members_may_agree_on_a_new_text_but_not_on_a_whole_task():
    first, second = logits_for(0), with_row(logits_for(1), 0, logits_for(0)[0])
    fitted = DeepEnsemble([model_of(first), model_of(second)]).fit(DEMO)
    np.testing.assert_allclose(fitted.predict(PAIRS[:1]), softmax(first[:1], axis=1))
    with pytest.raises(InputError, match="demo"):
        DeepEnsemble([model_of(first), model_of(first)]).fit(DEMO).run()


def test_a_task_borrows_the_votes_of_one_whose_labels_are_in_another_order():
    task, model = replace(in_order(own_task("kl"), [2, 0, 1]), dev_size=0), model_of(logits_for(0))
    borrowed = fitted_on(task, Recalibration(model, fitting=Fitting(calibrate_on="demo")))
    assert borrowed["temperature"] == pytest.approx(fitted_on(DEMO, Recalibration(model))["temperature"])


def test_a_meta_file_keeps_nothing_that_was_said_about_the_gold():
    task = replace(own_task("kl"), warnings=('"a private text" was left out.',))
    run = Softmax(Chance().fit(task).run()).fit(task).run()
    assert "private" not in json.dumps(dict(run.meta))


def test_a_nested_fit_is_recorded_apart_from_the_outer_one():
    inner = Recalibration(model_of(logits_for(0))).fit(DEMO)
    fitted = Recalibration(inner).fit(DEMO).run().meta["tasks"]["demo"]["fitted"]
    assert fitted["temperature"] == pytest.approx(1, abs=1e-4)
    assert fitted["members"] == [inner.run().meta["tasks"]["demo"]["fitted"]]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_predictor_passes_on_its_track():
    Recalibration(Chance(), fitting=Fitting(oracle=True)).fit(DEMO).save("kept")
    assert [each.run().track for each in (load("kept"), Softmax("kept").fit(DEMO))] == ["open"] * 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_another_task_gets_the_only_fit_that_suits_it_and_none_is_guessed(made_up_gold):
    mine = from_function(lambda pairs: [[len(h) % 3, 1, len(p) % 5] for p, h in pairs], LABELS, returns="logits")
    assert list(Recalibration(mine).fit("chaosnli-m").run("pk2019").meta["tasks"]) == ["pk2019"]
    with pytest.raises(UsageError, match="differ"):
        Recalibration(mine, objective="jsd").fit(["chaosnli-s", "chaosnli-m"]).run("pk2019")
    with pytest.raises(UsageError, match="has the labels"):
        Recalibration(mine).fit("chaosnli-m").run("chaosnli-alpha")
    assert Recalibration(Chance()).fit(DEMO).run("chaosnli-m").meta["unknown_tracks"] == ["recalibration"]


def test_rounding_in_the_logits_does_not_move_a_stack():
    """With two labels a stack can fit items exactly, which is where JSD has its pits."""
    rng = np.random.default_rng(0)
    human = softmax(rng.normal(0, 2, (60, 2)), axis=1).round(2)
    inputs = replace(DEMO.full.inputs, labels=("no", "yes"))
    task = replace(DEMO, full=replace(DEMO.full, inputs=inputs, human=human, majority=human.argmax(1)), dev_size=20)
    logits = 2 * np.log(human + 0.01) + rng.normal(0, 1, (3, 60, 2))
    first, second = (
        Stacked([model_of(each, ("no", "yes")) for each in members]).fit(task).predict(PAIRS)
        for members in (logits, logits + rng.normal(0, 1e-6, logits.shape))
    )
    np.testing.assert_allclose(first, second, atol=2e-5)


@pytest.mark.parametrize(("name", "method"), [("recalibration", Recalibration), ("deep_ensemble", DeepEnsemble)])
def test_saved_runs_give_the_same_from_python_and_the_command_line(cli, name, method):
    runs = [write_jsonl(f"{seed}.jsonl", noisy_rows("demo", seed)) for seed in range(2)]
    result = cli("baseline", name, "--from", runs[0], "--from", runs[1], "-o", "cli.jsonl")
    method(runs).fit().run().save("python.jsonl")
    assert Path("python.jsonl").read_bytes() == Path("cli.jsonl").read_bytes()
    assert ("are averaged" in result.err) == (name == "recalibration")


def test_a_file_that_the_user_did_not_name_is_not_replaced(cli):
    for name in "ab":
        write_jsonl(f"{name}.jsonl", noisy_rows("demo", ord(name)))
    command = ["baseline", "recalibration", "--from", "a.jsonl", "--from", "b.jsonl", "--each", "-o", "x.jsonl"]
    Path("x.b.jsonl").write_text("someone else's")
    before, result = snapshot("."), cli(*command)
    assert (result.code, "x.b.jsonl" in result.err, snapshot(".")) == (1, True, before)
    Path("x.b.jsonl").unlink()
    assert [cli(*command).code, cli(*command).code] == [0, 0]
    Path("chance.jsonl").write_text("someone else's")
    assert [cli("baseline", "chance", "--task", "demo", *more).code for more in ([], ["-o", "chance.jsonl"])] == [1, 0]


def test_curves_replace_no_picture_of_someone_elses_that_the_user_did_not_name(cli):
    for seed in range(2):
        write_jsonl(f"{seed}.jsonl", noisy_rows("demo", seed))
    command = ["curves", "--from", "Runs=?.jsonl"]
    Path("curves.png").write_text("someone else's")
    assert (cli(*command).code, Path("curves.png").read_text()) == (1, "someone else's")
    assert [cli(*command, "-o", "curves.png").code, cli(*command).code] == [0, 0]


def test_each_fits_and_writes_every_input_by_itself(cli):
    runs = [write_jsonl(f"{name}.jsonl", noisy_rows("demo", seed)) for seed, name in enumerate("ab")]
    result = cli("baseline", "recalibration", "--from", "Mine=?.jsonl", "--each", "--format", "json")
    alone = [cli("baseline", "recalibration", "--from", run, "-o", f"alone-{run}", "--format", "json") for run in runs]
    assert result.json["runs"] == [each.json for each in alone]
    assert Path("recalibration.b.jsonl").read_bytes() == Path("alone-b.jsonl").read_bytes()
    values = [each.value() for each in alone]
    assert f"JSD {np.mean(values):.4f} ± {np.std(values, ddof=1):.4f} over 2 inputs" in result.err


@pytest.mark.parametrize(
    ("name", "start"), [("x.tsv", "uid\ttask\t"), ("x.CSV", "uid,task,"), ("x.jsonl.gz", '{"uid"')]
)
def test_the_output_is_what_its_name_says(cli, name, start):
    command = ["baseline", "recalibration", "--from", write_jsonl("a.jsonl", noisy_rows("demo")), "--format", "json"]
    assert cli(*command, "-o", name).json == cli(*command, "-o", "plain.jsonl").json
    assert (gzip.open if name.endswith(".gz") else open)(name, "rt").read().startswith(start)
    assert "describes other" not in cli("baseline", "recalibration", "--from", name).err


def test_an_output_that_cannot_be_what_its_name_says_is_refused(cli, made_up_gold):
    for name, said in (("x.xlsx", "not written as .xlsx"), ("x.csv", "labels differ")):
        result = cli("baseline", "chance", "-o", name)
        assert (result.code, said in result.err, list(Path().glob("*x*"))) == (2, True, [])


def test_the_help_has_one_methods_flags(cli):
    dropout, chance = (cli("baseline", name, "--help").out for name in ("mc_dropout", "chance"))
    assert [flag in dropout for flag in ("--passes", "--runs", "--endpoint", "--from", "--teacher")] == [1, 1, 0, 0, 0]
    assert [flag in chance for flag in ("--task", "--model", "--device")] == [1, 0, 0]
    assert "best" in cli("recipe", "--help").out


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("--task demo chance", "--task"),
        ("MC-Dropout", "MC-Dropout"),
        ("chance --device cpu", "--device"),
        ("softmax --passes 3", "--passes"),
        ("softmax --readout logprobs", "--readout"),
        ("deep_ensemble --from a.jsonl --each", "--each"),
        ("recalibration --from a.jsonl --no-cache", "--no-cache"),
        ("recalibration --from a.jsonl --seed 0", "--seed"),
        ("recalibration --model any --smooth 1", "--smooth"),
        ("recalibration --objective mse", "--objective"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused_by_its_name(cli, command, named):
    write_jsonl("a.jsonl", noisy_rows("demo"))
    result = cli("baseline", *command.split())
    assert (result.code, named in result.err) == (2, True), result.err


def test_importing_the_library_needs_no_torch():
    code = "import dnli_baselines, json, sys; print(json.dumps([list(sys.modules), dnli_baselines.__all__]))"
    modules, public = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert {"torch", "transformers", "scipy"}.isdisjoint(modules)
    assert {"Softmax", "LanguageModel", "from_function", "load", "Predictor"} <= set(public)
