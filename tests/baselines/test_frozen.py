"""Training and predicting from the kept output of frozen layers."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from dnli_baselines.engine import packed
from dnli_baselines.engine.checkpoint import find_checkpoint, history_of
from dnli_baselines.engine.padded import Padding, encode
from dnli_baselines.engine.runner import Engine
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_baselines.training.fine_tuning import fine_tune
from dnli_baselines.training.networks import TopLayers, freeze_below, starting_network, trainee_for
from dnli_bench.io.errors import UsageError
from support import LABELS

MODELS = Path("cache/models")
PAIRS = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(24, seed=2)]
DEEP = {"num_hidden_layers": 3}
TOP = {"trained_layers": 2, "cache_frozen": True}
FAMILIES = [{"family": "bert"}, {"family": "roberta"}, tiny.DEBERTA_V3, tiny.DEBERTA_V3 | {"conv_kernel_size": 3}]


@pytest.fixture
def embedded(monkeypatch):
    """Every sequence that went through the lowest layers."""
    seen, original = [], packed.PackedModules.embed
    monkeypatch.setattr(
        packed.PackedModules, "embed", lambda self, rows, drop: seen.extend(rows) or original(self, rows, drop)
    )
    return seen


def logits(folder, sampling=None, **settings):
    return Engine(find_checkpoint(str(folder)), EngineSettings("cpu", **settings)).logits(PAIRS, sampling)


def top_layers(settings, labels=LABELS):
    job = tiny.job(tiny.save_model("m", **settings | DEEP), **TOP)
    network = starting_network(job.start, labels)[0]
    freeze_below(network, 2)
    trainee = trainee_for(network, job.start, job.schedule, MODELS)
    assert isinstance(trainee, TopLayers)
    return trainee, encode(job.start.tokenizer, PAIRS, 62)[0]


@pytest.mark.parametrize("labels", [LABELS, None])
@pytest.mark.parametrize("settings", FAMILIES)
def test_gradients_are_those_of_the_stock_network(settings, labels):
    trainee, sequences = top_layers(settings, labels)
    moving = [weights for weights in trainee.parameters() if weights.requires_grad]
    ours, theirs = (
        torch.autograd.grad((outputs * torch.arange(24)[:, None] / 99).sin().sum(), moving, materialize_grads=True)
        for outputs in (trainee.logits(sequences), Padding("single").logits(trainee.network, sequences))
    )
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


def test_dropout_is_live_above_the_cut_and_off_below_it():
    trainee, sequences = top_layers(tiny.DEBERTA_V3)
    assert not torch.allclose(trainee.train().logits(sequences), trainee.logits(sequences), atol=0.01)
    from_kept_states = trainee.eval().logits(sequences)
    torch.testing.assert_close(from_kept_states, Padding("single").logits(trainee.network, sequences))


def test_epochs_seeds_and_predictions_share_the_frozen_layers(embedded):
    job = tiny.job(tiny.save_model("m", **tiny.DEBERTA_V3 | DEEP), epochs=2, **TOP)
    first = fine_tune(job, MODELS, "")
    kept = logits(first)
    assert len(embedded) == len(set(embedded)) > 48 + 16 + 24
    embedded.clear()
    second = fine_tune(replace(job, seed=1), MODELS, "")
    shared = logits(second)
    assert embedded == []
    assert np.abs(shared - kept).max() > 1e-2
    np.testing.assert_allclose(shared, logits(second, cache=False), atol=1e-5)
    np.testing.assert_allclose(shared, logits(second, cache=False, fast=False), atol=1e-5)
    assert np.array_equal(logits(second, Sampling(1, 0)), logits(second, Sampling(1, 0), cache=False))


def test_other_lower_layers_and_damaged_files_are_not_used():
    for seed, settings in ((0, {}), (1, {}), (1, {"num_attention_heads": 2})):
        model = fine_tune(tiny.job(tiny.save_model("m", seed=seed, **settings | DEEP), **TOP), MODELS, "")
        np.testing.assert_allclose(logits(model), logits(model, cache=False), atol=1e-5)
    for path in (MODELS / "frozen").iterdir():
        path.write_bytes(path.read_bytes()[:-128] + bytes(128))
    np.testing.assert_allclose(logits(model, batch_tokens=40), logits(model, cache=False), atol=1e-5)


def test_the_limit_holds_and_changes_no_result(monkeypatch):
    job = tiny.job(tiny.save_model("m", **DEEP), epochs=2, **TOP)
    unlimited = logits(fine_tune(job, Path("roomy"), ""), cache=False)
    monkeypatch.setenv("DNLI_BENCH_FROZEN_GB", "2e-5")
    np.testing.assert_allclose(logits(fine_tune(job, MODELS, "")), unlimited, atol=1e-3)
    earlier = set((MODELS / "frozen").iterdir())
    assert 15_000 < sum(path.stat().st_size for path in earlier) <= 20_000
    for path in earlier:
        os.utime(path, (0, 0))  # as if an earlier run had left them
    fine_tune(tiny.job(tiny.save_model("other", seed=1, **DEEP), **TOP), MODELS, "")
    later = set((MODELS / "frozen").iterdir())
    assert 15_000 < sum(path.stat().st_size for path in later) <= 20_000
    assert not earlier & later
    monkeypatch.setenv("DNLI_BENCH_FROZEN_GB", "8 GB")
    with pytest.raises(UsageError, match="number of gigabytes"):
        fine_tune(replace(job, seed=1), MODELS, "")


def test_the_top_layers_learn():
    job = tiny.job(tiny.save_model("m", spread=0.1, **tiny.DEBERTA_V3 | DEEP), rows=200, epochs=8, **TOP)
    history = history_of(find_checkpoint(str(fine_tune(job, MODELS, ""))))
    assert (history["frozen_layers"], max(history["selection_accuracy"]) > 0.9) == (1, True)


@pytest.mark.parametrize(("family", "layers", "cause"), [("bart", 1, "no packed path"), ("bert", 0, "no layer frozen")])
def test_where_nothing_can_be_kept_a_note_says_so(capsys, family, layers, cause):
    model = fine_tune(tiny.job(tiny.save_model("m", family), trained_layers=layers, cache_frozen=True), MODELS, "")
    assert cause in capsys.readouterr().err
    assert history_of(find_checkpoint(str(model)))["frozen_layers"] == 0
