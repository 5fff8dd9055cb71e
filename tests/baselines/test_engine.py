"""Prediction: the stock network's answers and dropout, on every path and device, and the cache of logits."""

from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers

import tiny
from dnli_baselines import EngineSettings, LanguageModel, MCDropout, Softmax
from dnli_baselines.engine import devices, packed
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.runner import Engine
from dnli_baselines.settings import Sampling
from dnli_bench import UnavailableError, UsageError
from support import read_jsonl, read_meta, read_probs
from tiny import PAIRS, assert_close, predict, sample

NO_HIDDEN = {"hidden_dropout_prob": 0.0}
LLAMA = {"family": "llama", "num_key_value_heads": 2, "pad_token_id": 2}


def stock(folder, pairs, train=False):
    network = tiny.load_classifier(folder).train(train)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return network(
            **tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
        ).logits.numpy()


def assert_same_spread(ours, theirs, independent, rtol):
    """Compare draws of logits for two pairs, of which only the differences count."""
    ours, theirs = (np.diff(np.reshape(each, (-1, 2, 3))) for each in (ours, theirs))
    assert (np.abs(ours.mean(0) - theirs.mean(0)) < 4.5 * theirs.std(0) * np.sqrt(2 / independent)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=rtol)


@pytest.fixture
def computed(monkeypatch):
    """The number of batches that each call of the engine had to compute."""
    counts, original = [], devices.map_batches

    def counting(run, jobs, *more):
        counts.append(len(jobs))
        return original(run, jobs, *more)

    monkeypatch.setattr(devices, "map_batches", counting)
    return counts


@pytest.mark.parametrize("settings", [{}, {"family": "bert"}, tiny.DEBERTA_V3, {"family": "bart"}])
def test_answers_are_those_of_the_stock_network_at_any_batch_size(settings, routine, device, capsys):
    expected = tiny.stock(tiny.save_model("m", **settings))
    for batch_tokens in (1, 70, 5000):
        assert_close(predict("m", device=device, batch_tokens=batch_tokens), expected)
    assert "forward pass" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("roberta", {}),
        ("bert", {}),
        ("roberta", NO_HIDDEN | {"attention_probs_dropout_prob": 0.3}),
        ("bert", NO_HIDDEN | {"attention_probs_dropout_prob": 0.3, "num_hidden_layers": 1}),
        ("bart", {}),
    ],
)
def test_mc_samples_have_the_mean_and_spread_of_stock_training_mode(family, settings, device):
    folder, pairs = tiny.save_model("m", family, **settings), PAIRS[:2] * 1200
    ours = np.log(sample(folder, pairs, device=device, batch_tokens=10**4))
    assert_same_spread(ours, stock(folder, pairs, train=True), 1200, rtol=0.14)


@pytest.mark.parametrize("rates", [{"attention_probs_dropout_prob": 0.0}, NO_HIDDEN])
def test_debertas_mc_samples_have_the_mean_and_spread_of_stock_training_mode(rates, device):
    """A batch shares the mask of the distances' embeddings, so draws must come from many batches."""
    folder, pairs = tiny.save_model("m", **tiny.DEBERTA_V3 | rates), PAIRS[:2] * 4
    network = tiny.load_classifier(folder).train().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
    engine = Engine(find_checkpoint(folder), EngineSettings(device, cache=False))
    assert_same_spread(
        engine.logits(pairs, Sampling(150, 0)), [network(**inputs).logits for _ in range(150)], 150, 0.15
    )


@pytest.mark.parametrize("fast", [True, False])
def test_samples_depend_on_the_seed_and_not_on_threads(model, routine, device, fast):
    def on(threads, seed):
        torch.set_num_threads(threads)
        return sample(model, seed=seed, device=device, batch_tokens=50, fast=fast, cache=False)

    assert np.array_equal(on(3, seed=0), on(1, seed=0))
    assert not np.array_equal(on(1, seed=1), on(1, seed=0))


def test_randomness_outside_dropout_follows_the_seed_too(monkeypatch, device):
    from transformers.models.bart.modeling_bart import BartClassificationHead

    def noisy(head, x):
        return head.out_proj(x + head.training * torch.randn_like(x))

    monkeypatch.setattr(BartClassificationHead, "forward", noisy)
    first, second = (sample(folder, device=device, cache=False) for folder in [tiny.save_model("m", "bart")] * 2)
    assert np.array_equal(first, second)


@pytest.mark.parametrize(("keep_loaded", "loads"), [(False, 4), (True, 2)])
def test_networks_stay_loaded_only_on_request(model, monkeypatch, keep_loaded, loads):
    auto, engine = transformers.AutoModelForSequenceClassification, EngineSettings(cache=False, keep_loaded=keep_loaded)
    monkeypatch.setattr(auto, "from_pretrained", Mock(side_effect=auto.from_pretrained))
    for predictor in [Softmax(model, engine=engine).fit("demo") for _ in range(2)] * 2:
        predictor.predict(PAIRS)
    assert auto.from_pretrained.call_count == loads


def test_a_fast_path_that_disagrees_is_not_used(model, monkeypatch, capsys):
    original = packed.PackedNetwork.__call__
    monkeypatch.setattr(packed.PackedNetwork, "__call__", lambda *arguments: original(*arguments) * 1.01)
    assert_close(predict(model), tiny.stock(model))
    assert "forward pass" in capsys.readouterr().err


@pytest.mark.parametrize("where", ["the check of the packed path", "the choice of padding", "a batch", "training"])
def test_running_out_of_memory_is_called_that(monkeypatch, capsys, device, where):
    """The device's own allocator fails, once an activation gets so many tokens."""
    most = 160 if where in ("a batch", "training") else 40
    folder = tiny.save_model("m", "bart" if where == "the choice of padding" else "bert")

    def greedy(norm, x):
        if x[..., 0].numel() > most:
            torch.empty(2**58, dtype=torch.uint8, device=device)
        return original(norm, x)

    original = torch.nn.LayerNorm.forward
    monkeypatch.setattr(torch.nn.LayerNorm, "forward", greedy)
    with pytest.raises(UnavailableError, match=r"out of memory.*batch.(tokens|size)"):
        tiny.trained(folder, device=device) if where == "training" else predict(folder, PAIRS * 2, device=device)
    assert "forward pass" not in capsys.readouterr().err


@pytest.mark.parametrize("settings", [{}, tiny.DEBERTA_V3, {"family": "bart"}])
def test_half_precision_weights_run_in_float32_and_bfloat16_only_on_request(settings, routine, device):
    tiny.load_classifier(tiny.save_model("m", **settings)).half().save_pretrained(tiny.save_model("half", **settings))
    expected = tiny.stock("half")
    assert_close(predict("half", device=device), expected)
    assert 1e-4 < np.abs(predict("half", device=device, dtype="bfloat16") - expected).max() < 0.06
    assert not np.array_equal(sample("half", device=device, dtype="bfloat16"), sample("half", seed=1, device=device))


def test_bfloat16_keeps_the_rotary_frequencies_in_float32(monkeypatch, device):
    from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

    used, original = [], LlamaRotaryEmbedding.forward
    monkeypatch.setattr(
        LlamaRotaryEmbedding, "forward", lambda *a, **k: used.append(a[0].inv_freq) or original(*a, **k)
    )
    predict(tiny.save_model("m", **LLAMA), device=device, dtype="bfloat16")
    np.testing.assert_allclose(used[-1].float().cpu(), [1, 0.1, 0.01, 0.001], rtol=1e-6)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_a_local_language_model_answers_as_it_does_unhurried_on_the_cpu(device, dtype, atol):
    def answers(**engine):
        method = LanguageModel("m", orders=1, engine=EngineSettings(cache=False, **engine))
        return method.fit("demo").predict(PAIRS[:2])

    tiny.save_language_model("m")
    found = answers(device=device, dtype=dtype)
    np.testing.assert_allclose(found, answers(device="cpu", fast=False), atol=atol)
    assert np.ptp(found) > 0.1


def test_raising_k_computes_only_the_new_passes(model, computed):
    for passes in (2, 3):
        MCDropout(model, passes=passes, engine=EngineSettings(batch_tokens=100)).fit("demo").predict(PAIRS)
    assert computed[1] * 2 == computed[0]


def test_lost_and_damaged_entries_are_computed_again(model, computed):
    first = predict(model, batch_tokens=30)
    lost, cut, swapped, source, *_ = (path for path in Path("cache/logits").rglob("*") if path.is_file())
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-3])
    swapped.write_bytes(source.read_bytes())
    assert np.array_equal(predict(model, batch_tokens=30), first)
    assert computed[1] == 3


def test_new_weights_and_settings_share_no_entry(computed):
    first = predict(tiny.save_model("m", seed=0))
    assert not np.allclose(predict(tiny.save_model("m", seed=1)), first)
    predict("m", max_length=8)
    predict("m", dtype="bfloat16")
    for seed, rate in ((0, None), (1, None), (0, 0.3), (0, None)):
        sample("m", seed=seed, dropout=rate)
    assert len(computed) == 7


def test_the_label_order_comes_from_the_checkpoint(cli, gold):
    folder = tiny.save_model("m", labels=("CONTRADICTION", "ENTAILMENT", "NEUTRAL"))
    assert cli("baseline", "softmax", "--model", folder, "--gold", gold).code == 0
    logits = stock(folder, [(row["premise"], row["hypothesis"]) for row in read_jsonl(gold)])
    np.testing.assert_allclose(read_probs("softmax.jsonl"), torch.tensor(logits[:, [1, 2, 0]]).softmax(1), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"labels": ("LABEL_0", "LABEL_1", "LABEL_2")}, "id2label"),
        ({"head": None}, "untrained"),
        ({"head": "MultipleChoice"}, "chaosnli-alpha"),
        (NO_HIDDEN | {"attention_probs_dropout_prob": 0.0}, "--dropout"),
    ],
)
def test_unusable_checkpoints_are_refused_with_the_remedy(cli, gold, settings, remedy):
    result = cli("baseline", "mc_dropout", "--model", tiny.save_model("m", **settings), "--gold", gold)
    assert (result.code, remedy in result.err, Path("mc_dropout.jsonl").exists()) == (1, True, False)


def test_a_checkpoints_own_code_is_never_run(cli, gold):
    folder = Path(tiny.save_model("m"))
    (folder / "own.py").write_text("open('ran', 'w')")
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    assert cli("baseline", "softmax", "--model", folder, "--gold", gold).code == 3
    assert not Path("ran").exists()


def test_truncation_is_counted(cli, model, gold):
    long = sum(len(f"{row['premise']} {row['hypothesis']}".split()) + 3 > 14 for row in read_jsonl(gold))
    result = cli("baseline", "softmax", "--model", model, "--gold", gold, "--max-length", 14)
    assert f"{long} inputs cut to 14 tokens" in result.err
    assert read_meta("softmax.jsonl")["models"][0]["truncated"] == {"custom": long}


def test_alpha_is_zero_shot_from_an_nli_checkpoint(cli, model):
    rows = tiny.stories(30, seed=0)
    assert "zero-shot" in cli("baseline", "softmax", "--model", model, "--gold", tiny.write_gold("g.jsonl", rows)).err
    logits = stock(model, [(f"{row['obs1']} {row[h]}", row["obs2"]) for row in rows for h in ("hyp1", "hyp2")])
    expected = torch.tensor(logits[:, 0] - logits[:, 2]).view(-1, 2).softmax(1)
    np.testing.assert_allclose(read_probs("softmax.jsonl"), expected, atol=1e-5)
    assert read_meta("softmax.jsonl")["models"][0]["zero_shot_on_alpha"]


@pytest.mark.parametrize(
    ("processor", "onednn_times", "chosen"),
    [
        ("AVX512", [2.0] * 10 + [1.0] * 99, True),
        ("AVX512", [2.0] * 99, False),
        ("AVX2", [1.0] * 99, False),
        ("AVX2", [2.0] * 10 + [0.5] * 99, True),
    ],
)
def test_only_a_clear_win_changes_the_matrix_routine(monkeypatch, processor, onednn_times, chosen):
    times, spent = iter(onednn_times), []
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: processor)
    monkeypatch.setattr(devices.Linear, "forward", lambda layer, x: spent.append(next(times) if layer.onednn else 1.0))
    monkeypatch.setattr(devices, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    assert devices.onednn_wins_race.__wrapped__(torch.float32) == chosen


def test_the_routine_that_is_stated_is_used(model, routine, monkeypatch):
    onednn = Mock(side_effect=torch.ops.mkldnn._linear_pointwise)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", onednn)
    predict(model, device="cpu")
    assert (onednn.call_count > 1) == (routine == "onednn")
    monkeypatch.setenv("DNLI_BENCH_MATRIX", "mkl")
    with pytest.raises(UsageError, match="DNLI_BENCH_MATRIX"):
        predict(model, cache=False)


def test_a_network_that_reads_its_layers_weights_keeps_its_own_layers(monkeypatch, routine):
    from transformers.models.bart.modeling_bart import BartClassificationHead

    monkeypatch.setattr(BartClassificationHead, "forward", lambda head, x: x @ head.out_proj.weight.T)
    folder = tiny.save_model("m", "bart")
    assert_close(predict(folder), tiny.stock(folder))


def test_the_race_needs_no_clock_of_cpu_time(monkeypatch):
    for clock in ("thread_time", "process_time"):
        monkeypatch.setattr(devices.time, clock, lambda: 0.0)
    assert devices._seconds(devices.Linear(torch.ones(8, 8), None, onednn=False), torch.ones(8, 8)) > 0
