import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import wasserstein_distance
from sklearn.linear_model import LogisticRegression

import dnli_bench
import tiny
from dnli_baselines import Softmax, Training, load, train
from dnli_baselines.training.networks import order_loss
from made_up_votes import SPLITS, STARS, long_rows, task_of, untrained, write_rows


def history_of(task, recipe):
    return Softmax(training=Training(recipe=recipe, fine_tune=True)).fit(task).run().meta["models"][0]["training"]


def test_a_long_csv_becomes_a_predictor_that_scores_as_reported(cli, encoder):
    gold = ("--gold", write_rows(long_rows()), *SPLITS)
    found = cli("train", *gold, "--model", encoder, "-o", "model", "--format", "json").json
    assert (found["metric"], found["beats_prior"]) == ("kl", True)
    assert found["chosen"] == min(found["on_dev"], key=found["on_dev"].get)
    shares = cli("predict", "--predictor", "model", "never w1 w2 w3 w4", "--format", "json").json["probs"]
    assert max(shares, key=shares.get) == "no"
    assert cli("predict", "--predictor", "model", "--input", "votes.csv", "-o", "all.jsonl").code == 0
    assert len(Path("all.jsonl").read_text().splitlines()) == 120
    again = cli("baseline", "softmax", "--model", "model", *gold, "--format", "json").value("kl")
    prior = cli("baseline", "prior", *gold, "--format", "json").value("kl")
    assert found["score"]["tasks"]["custom"]["metrics"]["kl"]["value"] == pytest.approx(again, abs=1e-5)
    assert found["differences"]["kl"]["difference"] == pytest.approx(again - prior, abs=1e-5)


def test_votes_that_the_texts_do_not_explain_are_no_better_than_prior(cli, encoder):
    gold = ("--gold", write_rows(long_rows(noise=1)), *SPLITS)
    result = cli("train", *gold, "--recipe", untrained(encoder), "-o", "model")
    assert (result.code, "no better than prior" in result.out) == (0, True)


def test_the_linear_head_is_logistic_regression_weighted_by_the_root_of_the_votes(encoder):
    task = task_of(long_rows())
    result = train(task, "model", recipe=untrained(encoder))
    meta, network = result.predictor.run().meta, transformers.AutoModel.from_pretrained(encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)

    def vectors(split):
        with torch.no_grad():
            states = network(**tokenizer([text for (text,) in split.texts], return_tensors="pt")).last_hidden_state
        # In float32, scikit-learn stops short of the optimum, at a place that depends on the processor.
        return torch.nn.functional.normalize(states.mean(dim=1)).double().numpy()

    x, roots = vectors(task.train), np.sqrt(task.train.vote_totals)
    spread, weights = np.sqrt(x.var(axis=0).sum()), (task.train.human * roots[:, None] / roots.mean()).ravel()
    regression = LogisticRegression(C=1 / meta["models"][0]["linear_head"]["penalty"], tol=1e-8, max_iter=2000)
    regression.fit(np.repeat(x, 3, axis=0) / spread, np.tile([0, 1, 2], len(x)), sample_weight=weights)
    logits = regression.decision_function(vectors(task.test) / spread)
    expected = softmax(logits / meta["tasks"]["custom"]["fitted"]["temperature"], axis=1)
    assert (result.chosen, load("model").predict(task.test.texts)) == ("linear head", pytest.approx(expected, abs=3e-3))

    stored = json.loads(Path("model/predictor.json").read_text())
    stored["tasks"]["custom"]["model"]["members"][0]["matrix"][0].pop()
    Path("model/predictor.json").write_text(json.dumps(stored))
    with pytest.raises(dnli_bench.InputError, match=r"predictor\.json"):
        load("model")


def test_a_head_on_a_pair_reads_its_second_text(encoder):
    result = train(task_of(long_rows(300, fields=("premise", "hypothesis"))), recipe=untrained(encoder))
    assert (result.chosen, result.beats_prior) == ("linear head", True)


def test_several_fields_are_one_text(cli, encoder):
    gold = ("--gold", write_rows(long_rows(fields=("title", "body"))), "--gold-columns", "text=title+body", *SPLITS)
    recipe = tiny.write_recipe(encoder, epochs=12, learning_rate=4e-3)
    assert cli("train", *gold, "--recipe", recipe, "-o", "model", "--format", "json").json["beats_prior"]
    write_rows([{"title": "w1 w2 w3 w4", "body": "surely w5 w6 w7 w8"}], "new.csv")
    row = cli("predict", "--predictor", "model", "--input", "new.csv", "--columns", "text=title+body").json
    assert max(row["probs"], key=row["probs"].get) == "yes"


def test_on_a_scale_the_temperature_can_be_that_of_the_least_wasserstein(encoder):
    task = task_of(long_rows(labels=STARS, noise=0.7), ordinal=True)
    result = train(task, recipe=untrained(encoder), metric="wasserstein")
    logs = np.log(result.predictor.predict(task.dev.texts))

    def on_dev(factor):
        pairs = zip(task.dev.human, softmax(factor * logs, axis=1), strict=True)
        return np.mean([wasserstein_distance([1, 2, 5], [1, 2, 5], human, model) for human, model in pairs])

    assert result.on_dev[result.chosen] == pytest.approx(on_dev(1), abs=1e-6)
    assert on_dev(1) <= min(on_dev(0.8), on_dev(1.25)) + 1e-6


def test_the_test_votes_choose_nothing(encoder):
    rows, recipe = long_rows(), tiny.write_recipe(encoder)
    task = task_of(rows)
    before = train(task, recipe=recipe).predictor.predict(task.test.texts)
    changed = [row | {"vote": "no"} if row["item_id"] in task.test.uids else row for row in rows]
    assert train(task_of(changed), recipe=recipe).predictor.predict(task.test.texts) == pytest.approx(before, abs=1e-6)


def test_a_killed_training_resumes_and_ends_the_same(encoder, monkeypatch):
    task, recipe = task_of(long_rows()), tiny.write_recipe(encoder, epochs=2, checkpoints=2)
    whole = train(task, recipe=recipe).on_dev
    monkeypatch.setenv("DNLI_BENCH_CACHE", "other-cache")
    begun, original = [], transformers.Trainer.training_step

    def step(trainer, *arguments, **options):
        begun.append(trainer.state.global_step + 1)
        if len(begun) == 7:
            raise ZeroDivisionError
        return original(trainer, *arguments, **options)

    monkeypatch.setattr(transformers.Trainer, "training_step", step)
    with pytest.raises(ZeroDivisionError):
        train(task, "model", recipe=recipe)
    assert not Path("model").exists()
    assert train(task, "model", recipe=recipe).on_dev == pytest.approx(whole)
    assert begun[7:] == [6, 7, 8, 9, 10]


def test_the_checkpoint_is_the_best_on_dev_by_the_main_metric(encoder):
    task = task_of(long_rows(noise=0.7))
    recipe = tiny.write_recipe(encoder, epochs=12, checkpoints=6, select_examples=0)
    run = Softmax(training=Training(recipe=recipe, fine_tune=True)).fit(task).run()
    by_checkpoint = run.meta["models"][0]["training"]["selection_kl"]
    kept = dnli_bench.score(run, task, split="dev").tasks["custom"].metrics["kl"].value
    assert kept == pytest.approx(min(by_checkpoint), abs=1e-3)
    assert (kept < by_checkpoint[-1] - 1e-3, run.track) == (True, "extra-soft-labels")


def test_fine_tuning_weighs_an_item_by_the_root_of_its_votes(encoder):
    """One text has 16 votes for yes as often as it has 1 for no, so the best answer is 4 to 1."""
    counts = [{"yes": 16, "no": 0}, {"yes": 0, "no": 1}] * 16
    rows = [{"uid": at, "text": "w1", "split": "train", "counts": json.dumps(each)} for at, each in enumerate(counts)]
    rows += [rows[0] | {"uid": part, "text": part, "split": part} for part in ("dev", "test")]
    recipe = tiny.write_recipe(encoder, epochs=40, batch_size=32, dropout=False, learning_rate=3e-3)
    predictor = Softmax(training=Training(recipe=recipe, fine_tune=True)).fit(dnli_bench.load_gold(write_rows(rows)))
    assert predictor.predict(["w1"])[0, predictor.labels.index("yes")] == pytest.approx(0.8, abs=0.04)


def test_fine_tuning_has_the_order_in_its_loss_only_on_a_scale(encoder):
    rows, recipe = long_rows(labels=STARS), untrained(encoder)
    plain, ordered = (history_of(task_of(rows, ordinal=each), recipe)["loss"][0] for each in (False, True))
    assert ordered > plain + 0.1


@given(st.permutations([0.0, 1.0, 4.0, 5.0]), st.integers(0, 1000))
def test_the_order_loss_is_three_times_the_ranked_probability_score(positions, seed):
    rng, places = np.random.default_rng(seed), np.array(positions)
    logits, human = rng.normal(0, 2, 4), rng.multinomial(5, [0.25] * 4) / 5
    expected = np.mean([(softmax(logits) - human)[places <= cut].sum() ** 2 for cut in range(5)])
    found = order_loss(torch.tensor(logits[None]), torch.tensor(human[None]), tuple(positions))
    assert found.item() == pytest.approx(3 * expected)


@pytest.mark.parametrize("command", [("train",), ("baseline", "softmax", "--recipe", "encoder", "--fine-tune")])
def test_the_plan_trains_on_the_whole_train_part_and_writes_nothing(cli, encoder, command):
    result = cli(*command, "--gold", write_rows(long_rows()), *SPLITS, "--model", encoder, "--dry-run")
    assert (result.code, "72 rows of custom:train" in result.out, "snli" in result.out) == (0, True, False)
    assert not list(Path().rglob("*.safetensors"))


@pytest.mark.parametrize("recipe", ["encoder", "cpu"])
def test_without_a_train_part_no_recipe_plans_snli_for_other_labels(cli, encoder, recipe):
    flags = ("--recipe", recipe, "--fine-tune", "--model", encoder, "--dry-run")
    result = cli("baseline", "softmax", "--gold", write_rows(long_rows()), *flags)
    assert (result.code, "--make-splits" in result.err, result.out) == (2, True, "")


@pytest.mark.parametrize(("fields", "recipe"), [(("text",), "encoder"), (("premise", "hypothesis"), "pairs")])
def test_the_default_recipe_follows_the_texts(cli, encoder, fields, recipe):
    gold = ("--gold", write_rows(long_rows(fields=fields)), *SPLITS)
    assert f"the {recipe} recipe" in cli("train", *gold, "--model", encoder, "--dry-run").out


@pytest.mark.parametrize(
    ("flags", "code", "named"),
    [
        (("-o", "model"), 2, "--make-splits"),
        (("-o", "model", "--make-splits", "80,0,20"), 2, "--gold-dev"),
        (("-o", "model", "--make-splits", "20,40,40"), 1, "24 items"),
        (("-o", "model", "--make-splits", "90,5,5"), 1, "6 items"),
        (("-o", "model", *SPLITS, "--gold-columns", "text=@none"), 2, "text=FIELD"),
        (("-o", "model", *SPLITS, "--metric", "accuracy"), 2, "--metric"),
        (("-o", "model", *SPLITS, "--metric", "wasserstein"), 2, "--ordinal"),
        (("-o", "model", *SPLITS, "--model", "small"), 2, "--model"),
        (("-o", "votes.csv", *SPLITS), 1, "votes.csv"),
        (SPLITS, 2, "-o"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_work(cli, flags, code, named):
    result = cli("train", "--gold", write_rows(long_rows()), "--recipe", "no-such-recipe.toml", *flags)
    assert (result.code, named in result.err.partition("error:")[2], Path("model").exists()) == (code, True, False)


def test_predict_knows_the_golds_columns_and_row_numbers_never_pass_for_ids(cli):
    rows = [{"no": int(row["item_id"][1:]) + 1, "post": row["text"], "says": row["vote"]} for row in long_rows()]
    gold = ("--gold", write_rows(rows), "--gold-columns", "item=no,vote=says,text=post", *SPLITS)
    expected = cli("baseline", "prior", *gold, "--save", "model", "--format", "json").value("kl")
    assert cli("predict", "--predictor", "model", "--input", "votes.csv", "-o", "run.jsonl").code == 0
    scored = cli("score", "run.jsonl", *gold, "--format", "json")
    assert (scored.value("kl"), len(Path("run.jsonl").read_text().splitlines())) == (pytest.approx(expected), 120)
    assert not any("ignored" in warning for warning in scored.json["warnings"])

    write_rows([{"number": row["no"], "post": row["post"]} for row in rows], "other.csv")
    for output in ("run.jsonl", "table.csv"):
        assert cli("predict", "--predictor", "model", "--input", "other.csv", "-o", output).code == 0
        refused = cli("score", output, *gold)
        assert (refused.code, "uid=FIELD" in refused.err) == (1, True)
    cli("predict", "--predictor", "model", "--input", "other.csv", "--columns", "uid=@row", "-o", "run.jsonl")
    assert cli("score", "run.jsonl", *gold).code == 0
