"""One fine-tuning: that it ends at the weights it should, whatever happened on the way."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import jensenshannon
from scipy.special import expit, log_softmax, softmax

import tiny
from dnli_baselines import Softmax, Training
from dnli_baselines.engine import devices
from dnli_baselines.training import fine_tuning
from dnli_baselines.training.networks import batch_loss
from dnli_baselines.training.recipe import Schedule
from support import LABELS, write_jsonl
from tiny import history, trained

MODELS = Path("cache/models")
STILL = {"rows": 16, "learning_rate": 1e-12}
"""A training that leaves the network as it starts."""


def weights(folder):
    return {name: values.clone() for name, values in tiny.load_classifier(folder).state_dict().items()}


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=1e-6)


@pytest.fixture
def old_bert():
    """Its LayerNorm weights are named as in bert-base-uncased."""
    file = Path(tiny.save_model("bert", "bert"), "model.safetensors")
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): values.clone()
        for name, values in load_file(file).items()
    }
    save_file(renamed, file, {"format": "pt"})
    return "bert"


def cut(path):
    path.write_bytes(path.read_bytes()[:1000])


def zero_tail(path):
    path.write_bytes(path.read_bytes()[:-2000] + bytes(2000))


@pytest.mark.parametrize(
    ("settings", "damaged", "resumes_at"),
    [
        ({}, None, 5),
        ({"trained_layers": 1, "cache_frozen": True}, None, 5),
        ({}, "checkpoint-4/optimizer.pt", 3),
        ({}, "checkpoint-*/model.safetensors", 1),
    ],
)
def test_a_killed_training_resumes_from_a_whole_checkpoint(old_bert, steps, device, settings, damaged, resumes_at):
    keys = {"device": device, "epochs": 2, "checkpoint_steps": 2} | settings
    expected, steps.kill_at = tiny.predict(trained(old_bert, **keys)), 6 + 5
    shutil.rmtree("cache")
    with pytest.raises(ZeroDivisionError):
        trained(old_bert, **keys)
    (next(MODELS.glob("*.partial")) / "checkpoint-6").mkdir()  # one that the kill cut short
    for path in MODELS.glob(f"*.partial/{damaged}"):
        (cut if path.suffix == ".pt" else zero_tail)(path)
    tiny.assert_close(tiny.predict(trained(old_bert, **keys)), expected, atol=1e-6 if device == "cpu" else 1e-4)
    assert steps[11] == resumes_at


@pytest.mark.parametrize("damage_it", [False, True])
def test_the_best_checkpoint_is_restored_whole(old_bert, monkeypatch, steps, damage_it):
    best = {}

    def first_is_best(self, *_, **__):
        if self.state.global_step == 2:
            best.update({name: values.cpu().clone() for name, values in self.model.network.state_dict().items()})
        return {"eval_score": 1 / self.state.global_step}

    monkeypatch.setattr(transformers.Trainer, "evaluate", first_is_best)
    if damage_it:
        steps.kill_at = 5
        with pytest.raises(ZeroDivisionError):
            trained(old_bert, epochs=2, checkpoint_steps=2)
        zero_tail(next(MODELS.glob("*.partial/checkpoint-2/model.safetensors")))
    assert_same(weights(trained(old_bert, epochs=2, checkpoint_steps=2)), best)


def test_a_damaged_model_or_token_file_is_made_again_and_a_whole_one_is_not(model, steps):
    expected = weights(trained(model, device="cpu"))
    for damage in (zero_tail, cut):
        for path in [*MODELS.glob("*/model.safetensors"), *MODELS.rglob("*.arrow")]:
            damage(path)
        assert_same(weights(trained(model, device="cpu")), expected)
    trained(model, device="cpu")
    assert len(steps) == 3 * 3


@pytest.mark.parametrize("settings", [{}, {"trained_layers": 1, "cache_frozen": True, "adapter_rank": 2}])
def test_bfloat16_is_used_where_the_device_has_it_or_accelerate_asks(monkeypatch, device, settings):
    start, models = tiny.save_model("m", **tiny.DEBERTA_V3), []
    for has_it in (False, True):
        monkeypatch.setattr(devices, "has_bfloat16", lambda device, has_it=has_it: has_it)
        models.append(trained(start, device=device, precision="bfloat16", **settings))
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    models.append(trained(start, device=device, **settings))
    assert [history(each)["mixed_precision"] for each in models] == ["no", "bf16", "bf16"]
    assert 0 < np.abs(tiny.predict(models[0]) - tiny.predict(models[1])).max() < 0.2


def test_another_tokenizer_is_another_training(steps):
    first, second = tiny.save_model("first"), Path(tiny.save_model("second"), "tokenizer.json")
    second.write_text(second.read_text().replace('"surely"', '"truly"'))
    for start in (first, first, second.parent):
        trained(start, 16)
    assert steps == [1, 1]


@pytest.mark.parametrize(("groups", "layers", "moving"), [(1, 4, {"groups.0"}), (2, 2, {"groups.1"})])
def test_albert_trains_only_the_weights_that_its_top_layers_use(groups, layers, moving):
    start = tiny.save_model("m", "albert", num_hidden_layers=4, num_hidden_groups=groups)
    folder = trained(start, trained_layers=1)
    before, after = weights(start), weights(folder)
    moved = " ".join(name for name in before if not torch.equal(before[name], after[name]))
    assert {part for part in ("embedding", "groups.0", "groups.1") if part in moved} == moving
    assert history(folder)["trained_layers"] == layers


@pytest.mark.parametrize("family", ["roberta", "bart", "gpt2"])
def test_the_starting_logits_are_divided(family):
    start = tiny.save_model("m", family)
    expected = softmax(np.log(tiny.stock(start)) / 2.5, axis=1)
    tiny.assert_close(tiny.predict(trained(start, logit_divisor=2.5, **STILL)), expected)


@pytest.mark.parametrize("family", ["roberta", "bert", "deberta-v2"])
def test_a_new_multiple_choice_head_starts_at_the_zero_shot_rule(family):
    start = tiny.save_model("m", family)
    logs = np.log(tiny.stock(start, [(f"{row[0]} {guess}", row[1]) for row in tiny.STORIES for guess in row[2:]]))
    expected = softmax((logs[:, 0] - logs[:, 2]).reshape(-1, 2) / 2, axis=1)
    model = trained(start, texts=tiny.STORIES, logit_divisor=2, **STILL)
    tiny.assert_close(tiny.stock(model, tiny.STORIES), expected)


def test_the_paper_recipe_gives_the_trainer_the_authors_settings(model, monkeypatch):
    given, original = [], transformers.Trainer.train
    monkeypatch.setattr(transformers.Trainer, "train", lambda self, **k: given.append(self.args) or original(self, **k))
    training = Training(recipe="paper", train=write_jsonl("train.jsonl", tiny.pairs(20, seed=5)))
    found = Softmax(model, training=training).fit("demo").run().meta["models"][0]["training"]
    assert (given[0].weight_decay, given[0].max_grad_norm, found["checkpoint_steps"]) == (0.01, 0, 3000)
    assert (given[0].learning_rate, given[0].train_batch_size, found["max_length"]) == (5e-6, 32, 128)


def test_a_norm_of_zero_clips_nothing(model):
    unclipped, far, clipped = (weights(trained(model, device="cpu", max_grad_norm=norm)) for norm in (0, 1e9, 0.1))
    assert_same(unclipped, far)
    assert not torch.allclose(unclipped["classifier.dense.weight"], clipped["classifier.dense.weight"], atol=1e-5)


def test_token_ids_are_written_once_and_read_back_across_chunks(monkeypatch):
    start, keys = tiny.save_model("m", "bert"), {"texts": tiny.STORIES, "device": "cpu", "max_length": 18}
    expected = tiny.stock(trained(start, **keys), tiny.STORIES)
    shutil.rmtree("cache")
    monkeypatch.setattr(fine_tuning, "_CHUNK", 7)
    assert np.array_equal(tiny.stock(trained(start, **keys), tiny.STORIES), expected)
    monkeypatch.setattr(fine_tuning, "encode", None)
    texts = [f"{row['obs1']} {row[key]} {row['obs2']}" for row in tiny.stories(48, 5) for key in ("hyp1", "hyp2")]
    assert history(trained(start, seed=1, **keys))["truncated"] == sum(len(text.split()) + 3 > 18 for text in texts) > 0


def test_in_choosing_a_checkpoint_any_most_voted_label_is_right(model):
    rows = tiny.pairs(20, seed=5)
    chosen = tiny.stock(model, [(row["premise"], row["hypothesis"]) for row in rows]).argmax(1)
    assert chosen.any()
    tied = [{"premise": row["premise"], "hypothesis": row["hypothesis"], "votes": LABELS} for row in rows]
    file, recipe = write_jsonl("tied.jsonl", tied), tiny.write_recipe(model, learning_rate=1e-12)
    training = Training(recipe=recipe, train=file, select=file, columns="votes=votes")
    assert Softmax(training=training).fit("demo").run().meta["models"][0]["training"]["selection_accuracy"] == [1]


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.2]), st.sampled_from(["cross_entropy", "jsd"]))
def test_the_losses_are_scipys(seed, smoothing, name):
    rng = np.random.default_rng(seed)
    logits, votes, grade = rng.normal(0, 3, (2, 4)), rng.multinomial(5, [1 / 3] * 3) / 5, rng.choice([0, 0.3, 1])
    pairs = [(votes, softmax(logits[0, :3])), (np.array([grade, 1 - grade]), expit([logits[1, 3], -logits[1, 3]]))]
    pairs = [((1 - smoothing) * p + smoothing / len(p), q) for p, q in pairs]
    expected = [jensenshannon(p, q) if name == "jsd" else -p @ log_softmax(np.log(q)) for p, q in pairs]
    targets, outputs = torch.tensor([[*votes, np.nan], [*[np.nan] * 3, grade]]), torch.tensor(logits).requires_grad_()
    found = batch_loss(outputs, targets.float(), Schedule(1, 0.1, 0, 2, 8, 0, 1, loss=name, label_smoothing=smoothing))
    found.backward()
    assert (found.item(), outputs.grad.isfinite().all()) == (pytest.approx(np.mean(expected), abs=1e-3), True)
