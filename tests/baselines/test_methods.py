import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import check_grad, minimize
from scipy.special import softmax

import dnli_bench
from dnli_baselines import Chance, DeepEnsemble, Recalibration, Softmax, Stacked, Training, from_function
from support import LABELS, noisy_rows, read_meta, read_probs, write_jsonl

FOUR = ("jsd", "kl", "accuracy", "old_accuracy")


def fitted(path, task="demo"):
    return read_meta(path)["tasks"][task]["fitted"]


def planted(human):
    """A task whose items are all dev items with these shares. The text of each is its number."""
    demo, size = dnli_bench.load_task("demo"), len(human)
    inputs = replace(demo.full.inputs, texts=tuple((str(row), "") for row in range(size)))
    full = dnli_bench.Split(tuple(map(str, range(size))), inputs, human, human.argmax(axis=1))
    return replace(demo, name="planted", full=full, dev_size=size)


def model_of(logits):
    return from_function(lambda pairs: logits[[int(row) for row, _ in pairs]], LABELS, returns="logits")


def fit_of(method, human):
    return method.fit(planted(human)).run().meta["tasks"]["planted"]["fitted"]


@pytest.mark.parametrize("objective", ["kl", "jsd"])
def test_the_temperature_by_hand(objective):
    method = Recalibration(model_of(np.array([[4 * np.log(3), 0, 0]])), objective=objective)
    assert fit_of(method, np.array([[0.6, 0.2, 0.2]]))["temperature"] == pytest.approx(4, abs=1e-4)


@given(st.floats(0.2, 50), st.integers(0, 1000))
def test_a_planted_temperature_is_recovered(temperature, seed):
    logits = np.random.default_rng(seed).normal(0, 2, (20, 3))
    found = fit_of(Recalibration(model_of(logits), objective="kl"), softmax(logits / temperature, axis=1))
    assert found["temperature"] == pytest.approx(temperature, rel=1e-4)


def test_logits_that_oppose_the_votes_give_a_warning_and_no_negative_temperature(cli):
    write_jsonl(
        "run.jsonl", [{"uid": row["uid"], "logits": (-np.log(row["probs"])).tolist()} for row in noisy_rows("demo")]
    )
    assert "at a bound" in cli("baseline", "recalibration", "--from", "run.jsonl").err
    assert fitted("recalibration.jsonl")["temperature"] == pytest.approx(100)


def test_a_jsd_fit_that_makes_every_prediction_certain_suggests_kl(cli):
    # Three items are unanimous and one is not. Certainty costs JSD little on that one, and costs KL without bound.
    counts = [[5, 0], [5, 0], [5, 0], [3, 2]] * 2
    splits = ["dev"] * 4 + ["test"] * 4
    write_jsonl("gold.jsonl", [{"uid": f"i{at}", "counts": counts[at], "split": splits[at]} for at in range(8)])
    write_jsonl("run.jsonl", [{"uid": f"i{at}", "logits": {"a": 0.1, "b": 0.0}} for at in range(8)])
    command = ["baseline", "recalibration", "--from", "run.jsonl", "--gold", "gold.jsonl", "--gold-labels", "a,b"]
    assert "fit with --objective kl" in cli(*command, "--objective", "jsd").err
    assert "at a bound" not in cli(*command, "--objective", "kl").err
    assert fitted("recalibration.jsonl", "custom")["temperature"] == pytest.approx(0.1 / np.log(9), rel=1e-4)


def test_an_ensemble_averages_probabilities_not_logits():
    members = [model_of(np.log([shares])) for shares in ([0.8, 0.1, 0.1], [0.4, 0.5, 0.1])]
    np.testing.assert_allclose(DeepEnsemble(members).fit("demo").predict([("0", "any")]), [[0.6, 0.3, 0.1]])


def test_the_baan_runs_give_the_known_ensemble_and_temperature(cli, baan):
    runs = [flag for seed in range(3) for path in baan(seed) for flag in ("--from", path)]
    mean = cli("baseline", "deep_ensemble", *runs, "--label-order", "e,c,n", "--format", "json")
    assert [mean.value(key) for key in FOUR] == pytest.approx(
        [0.2229829749, 0.4608015249, 0.7588401697, 0.7333804809], abs=1e-8
    )
    warm = cli("baseline", "recalibration", "--from", "deep_ensemble.jsonl", "--format", "json")
    assert [warm.value(key) for key in FOUR] == pytest.approx(
        [0.2178128891, 0.2122240097, 0.7588401697, 0.7333804809], abs=1e-5
    )
    assert fitted("recalibration.jsonl", "chaosnli-s")["temperature"] == pytest.approx(2.73636, abs=1e-5)
    assert "--label-order e,c,n" in cli("baseline", "deep_ensemble", *runs).err


@pytest.mark.parametrize(
    ("flags", "rows", "hard"),
    [
        ([], slice(20), False),
        (["--dev-size", 10], slice(10), False),
        (["--hard-labels"], slice(20), True),
        (["--oracle"], slice(20, 60), False),
    ],
)
def test_each_ablation_fits_on_the_votes_that_it_names(cli, flags, rows, hard):
    run, human = noisy_rows("demo", noise=2), dnli_bench.load_task("demo").full.human[rows]
    assert cli("baseline", "recalibration", "--from", write_jsonl("run.jsonl", run), *flags).code == 0
    logits, target = np.log([row["probs"] for row in run])[rows], np.eye(3)[human.argmax(1)] if hard else human
    expected = minimize(lambda t: -(target * np.log(softmax(logits / t, axis=1))).sum(), [1.0], method="Nelder-Mead").x[
        0
    ]
    assert fitted("recalibration.jsonl")["temperature"] == pytest.approx(expected, abs=1e-3)
    assert read_meta("recalibration.jsonl")["track"] == ("open" if "--oracle" in flags else "dev-soft-labels")


def test_a_task_without_dev_items_borrows_a_temperature(cli, real_data):
    write_jsonl("run.jsonl", noisy_rows("chaosnli-m") + noisy_rows("pk2019"))
    command = ["baseline", "recalibration", "--from", "run.jsonl"]
    assert "--calibrate-on" in cli(*command).err
    assert cli(*command, "--calibrate-on", "chaosnli-m", "-o", "both.jsonl").code == 0
    assert cli(*command, "--calibrate-on", "chaosnli-m", "--task", "pk2019", "-o", "one.jsonl").code == 0
    assert fitted("one.jsonl", "pk2019") == fitted("both.jsonl", "chaosnli-m")


def test_saved_runs_need_their_dev_items_and_pass_on_their_track(cli):
    result = cli("baseline", "recalibration", "--from", write_jsonl("test.jsonl", noisy_rows("demo")[20:]))
    assert (result.code, "Predict the dev items too" in result.err) == (1, True)
    cli("baseline", "recalibration", "--from", write_jsonl("run.jsonl", noisy_rows("demo")), "--oracle")
    cli("baseline", "deep_ensemble", "--from", "run.jsonl", "--from", "recalibration.jsonl")
    assert read_meta("deep_ensemble.jsonl")["track"] == "open"


def test_a_partial_member_leaves_its_missing_items_out(cli):
    runs = ["--from", write_jsonl("a", noisy_rows("demo")), "--from", write_jsonl("b", noisy_rows("demo", 1)[:-2])]
    assert cli("baseline", "deep_ensemble", *runs).code == 1
    assert "PARTIAL" in cli("baseline", "deep_ensemble", *runs, "--allow-partial").out
    assert len(read_probs("deep_ensemble.jsonl")) == 58


@pytest.mark.parametrize("objective", ["kl", "jsd"])
def test_the_stack_recovers_planted_weights_and_bias(objective):
    logits = np.random.default_rng(0).normal(0, 2, (3, 60, 3))
    human = softmax(0.4 * logits[0] + 0.3 * logits[1] + 0.2 * logits[2] + [0.2, 0, -0.2], axis=1)
    stack = fit_of(Stacked(list(map(model_of, logits)), objective=objective), human)
    found = [*stack["weights"], *stack["bias"], *stack["slopes"]]
    np.testing.assert_allclose(found, [0.4, 0.3, 0.2, 0.2, 0, -0.2, 0, 0], atol=0.02)


@pytest.mark.parametrize("objective", ["kl", "jsd"])
def test_the_stacks_gradient_is_that_of_its_loss(monkeypatch, objective):
    rng, errors = np.random.default_rng(0), []

    def checking(function, start, **options):
        errors.append(check_grad(lambda x: function(x)[0], lambda x: function(x)[1], rng.normal(0, 0.3, len(start))))
        return minimize(function, start, **options | {"options": {"maxiter": 1}})

    monkeypatch.setattr("scipy.optimize.minimize", checking)
    related = [replace(planted(rng.dirichlet([1, 1, 1], 2)), name=name) for name in "ab"]
    Stacked(list(map(model_of, rng.normal(size=(2, 2, 3)))), objective=objective).fit(related)
    assert max(errors) < 1e-5


def test_a_stack_of_saved_runs_beats_each_member(cli):
    runs = [write_jsonl(f"{seed}.jsonl", noisy_rows("demo", seed, noise=1.5)) for seed in range(3)]
    together = cli("baseline", "stacked", *(flag for run in runs for flag in ("--from", run)), "--format", "json")
    assert together.value() < min(cli("score", run, "--format", "json").value() for run in runs)
    assert "demo: cross-validated JSD 0." in together.err


def test_the_paper_recipe_is_the_published_one_and_can_be_copied(cli):
    text = cli("recipe", "paper").out
    Path("copy.toml").write_text(text)
    nli, alpha = (tomllib.loads(text)[kind] for kind in ("nli", "alpha"))
    assert [nli[key] for key in ("learning_rate", "warmup", "batch_size", "epochs")] == [5e-6, 0.1, 32, 2]
    assert alpha["epochs"] == 3
    assert Softmax(Chance(), training=Training(recipe="copy.toml")).fit("demo").tasks == ("demo",)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("modle = 'x'", "modle"),
        ("[nli]\nepochs = 0", "epochs"),
        ("members = true", "members"),
        ("a b", "line 1"),
        ("nli = 3", "nli"),
    ],
)
def test_a_faulty_recipe_is_explained(text, said):
    Path("mine.toml").write_text(text)
    with pytest.raises(dnli_bench.InputError, match=f"mine.toml.*{said}"):
        Softmax(training=Training(recipe="mine.toml")).fit("demo")


def test_the_default_checkpoint_gives_its_known_figures(cli, real_data, lacking):
    result = cli("baseline", "recalibration", "--task", "chaosnli-s", "--format", "json")
    if result.code == 3:
        lacking(result.err)
    assert (result.value("jsd"), result.value("kl")) == pytest.approx((0.2147, 0.2147), abs=5e-4)
    assert read_meta("recalibration.jsonl")["tasks"]["chaosnli-s"]["fitted"]["temperature"] == pytest.approx(
        2.757, abs=1e-3
    )
    plain = cli("baseline", "softmax", "--task", "chaosnli-s", "--format", "json")
    assert [plain.value(key) for key in ("jsd", "kl", "accuracy")] == pytest.approx([0.2375, 0.5512, 0.7652], abs=5e-4)
