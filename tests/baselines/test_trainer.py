"""One fine-tuning: that it ends at the weights it should, whatever happened on the way."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tiny
from dnli_baselines.engine.checkpoint import find_checkpoint, history_of
from dnli_baselines.engine.padded import Padding, encode
from dnli_baselines.engine.runner import load_trained
from dnli_baselines.training import fine_tuning as examples
from dnli_baselines.training.fine_tuning import Sealer, fine_tune, training_arguments
from dnli_baselines.training.networks import divide_logits, starting_network
from dnli_baselines.training.recipe import load_recipe
from support import LABELS

MODELS = Path("models")


def weights(folder):
    return {name: values.clone() for name, values in load_trained(find_checkpoint(str(folder))).state_dict().items()}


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


@pytest.fixture
def steps(monkeypatch):
    """The steps taken. Training is killed in the step that makes them `kill_at`."""

    class Steps(list):
        kill_at = None

    def step(_, __, state, *___, **____):
        taken.append(state.global_step)
        if len(taken) == taken.kill_at:
            raise ZeroDivisionError

    taken = Steps()
    monkeypatch.setattr(Sealer, "on_step_end", step)
    return taken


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
def test_a_killed_training_resumes_from_a_whole_checkpoint(old_bert, steps, settings, damaged, resumes_at):
    job = replace(tiny.job(old_bert, epochs=2, checkpoint_steps=2, **settings), select=None)
    expected, steps.kill_at = weights(fine_tune(job, Path("whole"), "")), 6 + 5
    with pytest.raises(ZeroDivisionError):
        fine_tune(job, MODELS, "")
    for path in MODELS.glob(f"*.partial/{damaged}"):
        (cut if path.suffix == ".pt" else zero_tail)(path)
    assert_same(weights(fine_tune(job, MODELS, "")), expected)
    assert steps[11] == resumes_at


@pytest.mark.parametrize("damage_it", [False, True])
def test_the_best_checkpoint_is_restored_whole(old_bert, monkeypatch, steps, damage_it):
    job, best = tiny.job(old_bert, epochs=2, checkpoint_steps=2), {}

    def first_is_best(self, *_, **__):
        if self.state.global_step == 2:
            best.update({name: values.clone() for name, values in self.model.network.state_dict().items()})
        return {"eval_merit": 1 / self.state.global_step}

    monkeypatch.setattr(transformers.Trainer, "evaluate", first_is_best)
    if damage_it:
        steps.kill_at = 5
        with pytest.raises(ZeroDivisionError):
            fine_tune(job, MODELS, "")
        zero_tail(next(MODELS.glob("*.partial/checkpoint-2/model.safetensors")))
    assert_same(weights(fine_tune(job, MODELS, "")), best)


def test_a_damaged_model_or_token_file_is_made_again(model, steps, capsys):
    folder = fine_tune(tiny.job(model), MODELS, "")
    expected = weights(folder)
    for damage in (zero_tail, cut):
        for path in [folder / "model.safetensors", *MODELS.rglob("*.arrow")]:
            damage(path)
        assert_same(weights(fine_tune(tiny.job(model), MODELS, "")), expected)
        assert "trained again" in capsys.readouterr().err
    fine_tune(tiny.job(model), MODELS, "")
    assert len(steps) == 3 * 3


@pytest.mark.parametrize("settings", [{}, {"trained_layers": 1, "cache_frozen": True}])
def test_mixed_precision_is_in_the_key_and_the_record(monkeypatch, settings):
    job = tiny.job(tiny.save_model("m", **tiny.DEBERTA_V3), **settings)
    with monkeypatch.context() as changed:
        changed.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
        mixed = fine_tune(job, MODELS, "")
    plain = fine_tune(job, MODELS, "")
    assert [history_of(find_checkpoint(str(each)))["mixed_precision"] for each in (mixed, plain)] == ["bf16", "no"]
    assert not torch.equal(weights(mixed)["classifier.weight"], weights(plain)["classifier.weight"])


def test_another_tokenizer_is_another_training():
    first, second = tiny.save_model("first"), Path(tiny.save_model("second"), "tokenizer.json")
    second.write_text(second.read_text().replace('"surely"', '"truly"'))
    used = tiny.job(first)
    encode(used.start.tokenizer, [("w1 " * 9,)], 5)
    assert used.key == tiny.job(first).key != tiny.job(second.parent).key


@pytest.mark.parametrize(("groups", "trained", "moving"), [(1, 4, {"groups.0"}), (2, 2, {"groups.1"})])
def test_albert_trains_only_the_weights_that_its_top_layers_use(capsys, groups, trained, moving):
    start = tiny.save_model("m", "albert", num_hidden_layers=4, num_hidden_groups=groups)
    folder = fine_tune(tiny.job(start, trained_layers=1), MODELS, "")
    before, after = weights(start), weights(folder)
    moved = " ".join(name for name in before if not torch.equal(before[name], after[name]))
    assert {part for part in ("embedding", "groups.0", "groups.1") if part in moved} == moving
    assert history_of(find_checkpoint(str(folder)))["trained_layers"] == trained
    assert f"so {trained} of them are trained" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "labels"),
    [("roberta", LABELS), ("roberta", None), ("deberta-v2", None), ("bart", LABELS), ("gpt2", LABELS)],
)
def test_the_starting_logits_are_divided(family, labels):
    start = find_checkpoint(tiny.save_model("m", family))
    network, sequences = starting_network(start, labels)[0], encode(start.tokenizer, [("w1 w2", "never")], 62)[0]
    before = Padding("single").logits(network, sequences)
    divide_logits(network, 2.5)
    torch.testing.assert_close(Padding("single").logits(network, sequences), before / 2.5)


def test_the_paper_recipe_gives_the_trainer_the_authors_settings(model):
    recipe = load_recipe("paper")
    for training, every in ((recipe.nli, 3000), (recipe.alpha, 1000)):
        given = training_arguments(replace(tiny.job(model), schedule=training.schedule), MODELS, 58930)
        assert (given.weight_decay, given.max_grad_norm, given.eval_steps) == (0.01, 0, every)
        assert (given.learning_rate, given.train_batch_size, training.schedule.max_length) == (5e-6, 32, 128)


def test_a_norm_of_zero_clips_nothing(model):
    unclipped, far, clipped = (weights(fine_tune(tiny.job(model, max_grad_norm=n), MODELS, "")) for n in (0, 1e9, 0.1))
    assert_same(unclipped, far)
    assert not torch.allclose(unclipped["classifier.dense.weight"], clipped["classifier.dense.weight"], atol=1e-5)


def test_token_ids_are_written_once_and_read_back_across_chunks(monkeypatch):
    job = tiny.job(tiny.save_model("m", "bert"), multiple_choice=True)
    monkeypatch.setattr(examples, "_CHUNK", 7)
    examples.Dataset(job.train, job.start, 18, None, MODELS)
    monkeypatch.setattr(examples, "encode", None)
    dataset = examples.Dataset(job.train, job.start, 18, None, MODELS)
    whole = [[job.start.tokenizer(*pair)["input_ids"] for pair in item] for item in job.train.items]
    assert dataset.truncated == sum(len(ids) > 18 for item in whole for ids in item) > 0
    assert dataset.lengths == [min(18, max(map(len, item))) for item in whole]
    for row, item in enumerate(job.train.items):
        sequences, target = dataset[row]
        expected = [job.start.tokenizer(*pair, truncation=True, max_length=18) for pair in item]
        assert [(list(s.ids), list(s.types)) for s in sequences] == [(e.input_ids, e.token_type_ids) for e in expected]
        assert np.array_equal(target, job.train.targets[row])
