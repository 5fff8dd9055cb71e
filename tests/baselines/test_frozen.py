"""Training and predicting from the kept output of frozen layers."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import tiny
from dnli_baselines.engine import packed
from dnli_bench import UsageError
from tiny import assert_close, history, predict, sample, trained

FROZEN = Path("cache/models/frozen")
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


@pytest.mark.parametrize("texts", [tiny.PAIRS, tiny.STORIES], ids=["pairs", "stories"])
@pytest.mark.parametrize("settings", FAMILIES)
def test_gradients_are_those_of_the_stock_network(monkeypatch, settings, texts, device):
    def step(trainer, module, *arguments):
        loss = original(trainer, module, *arguments)
        moving = [weights for weights in module.parameters() if weights.requires_grad]
        gradients.append([torch.zeros_like(each) if each.grad is None else each.grad.clone() for each in moving])
        return loss

    gradients, original = [], transformers.Trainer.training_step
    monkeypatch.setattr(transformers.Trainer, "training_step", step)
    start = tiny.save_model("m", **settings | DEEP)
    for cached in (False, True):
        model = trained(start, 16, texts, device=device, dropout=False, trained_layers=2, cache_frozen=cached)
        assert history(model)["frozen_layers"] == cached
    torch.testing.assert_close(*gradients, atol=2e-5, rtol=1e-3)


def test_epochs_seeds_and_predictions_share_the_frozen_layers(embedded, device):
    start = tiny.save_model("m", **tiny.DEBERTA_V3 | DEEP)
    kept = predict(trained(start, device=device, epochs=2, **TOP), device=device)
    assert len(embedded) == len(set(embedded)) > 48 + 16 + 12
    embedded.clear()
    second = trained(start, seed=1, device=device, epochs=2, **TOP)
    shared = predict(second, device=device)
    assert embedded == []
    assert np.abs(shared - kept).max() > 1e-3
    assert_close(shared, tiny.stock(second))
    assert np.array_equal(sample(second, device=device), sample(second, device=device, cache=False))


def test_the_trained_layers_have_their_dropout():
    start = tiny.save_model("m", **DEEP)
    on, off = (history(trained(start, 16, dropout=dropout, **TOP))["loss"][0] for dropout in (True, False))
    assert abs(on - off) > 0.01


def test_other_lower_layers_and_damaged_files_are_not_used():
    for seed, settings in ((0, {}), (1, {}), (1, {"num_attention_heads": 2})):
        model = trained(tiny.save_model("m", seed=seed, **settings | DEEP), 16, **TOP)
        assert_close(predict(model), tiny.stock(model))
    for path in FROZEN.iterdir():
        path.write_bytes(path.read_bytes()[:-128] + bytes(128))
    assert_close(predict(model, batch_tokens=40), tiny.stock(model))


def test_the_limit_holds_and_changes_no_result(monkeypatch):
    start = tiny.save_model("m", **DEEP)
    unlimited = predict(trained(start, epochs=2, **TOP))
    shutil.rmtree("cache")
    monkeypatch.setenv("DNLI_BENCH_FROZEN_GB", "2e-5")
    assert_close(predict(trained(start, epochs=2, **TOP)), unlimited, atol=2e-3)
    earlier = set(FROZEN.iterdir())
    assert 15_000 < sum(path.stat().st_size for path in earlier) <= 20_000
    for path in earlier:
        os.utime(path, (0, 0))  # as if an earlier run had left them
    trained(tiny.save_model("other", seed=1, **DEEP), **TOP)
    later = set(FROZEN.iterdir())
    assert 15_000 < sum(path.stat().st_size for path in later) <= 20_000
    assert not earlier & later
    monkeypatch.setenv("DNLI_BENCH_FROZEN_GB", "8 GB")
    with pytest.raises(UsageError, match="DNLI_BENCH_FROZEN_GB"):
        trained(start, seed=1, **TOP)


@pytest.mark.parametrize("keys", [{}, {"adapter_rank": 4, "learning_rate": 1e-2}])
def test_the_top_layers_learn(device, keys):
    start = tiny.save_model("m", spread=0.1, **tiny.DEBERTA_V3 | DEEP)
    found = history(trained(start, 200, device=device, epochs=6, **TOP | keys))
    assert (found["frozen_layers"], max(found["selection_accuracy"]) > 0.9) == (1, True)


@pytest.mark.parametrize(("family", "layers"), [("bart", 1), ("bert", 0)])
def test_where_nothing_can_be_kept_a_note_says_so(capsys, family, layers):
    model = trained(tiny.save_model("m", family), 16, trained_layers=layers, cache_frozen=True)
    assert ("cache_frozen" in capsys.readouterr().err, history(model)["frozen_layers"]) == (True, 0)
