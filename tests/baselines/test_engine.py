from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import tiny
from dnli_baselines.engine import devices, packed, padded
from dnli_baselines.engine import devices as linear
from dnli_baselines.engine import runner as runner_module
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.engine.padded import probe_of
from dnli_baselines.engine.runner import Engine
from dnli_baselines.settings import EngineSettings, Sampling
from dnli_bench import UsageError
from support import read_jsonl, read_meta, read_probs

pytestmark = pytest.mark.usefixtures("routine")

PAIRS = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(24, seed=2)]
NO_HIDDEN = {"hidden_dropout_prob": 0.0}


def engine(folder, **settings):
    return Engine(find_checkpoint(folder), EngineSettings(**{"device": "cpu", "cache": False} | settings))


def stock(folder, pairs, train=False):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).train(train)
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(
        [a for a, _ in pairs], [b for _, b in pairs], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        return network(**inputs).logits.numpy()


@pytest.fixture
def computed(monkeypatch):
    """The number of batches that each call of the engine had to compute."""
    counts, original = [], devices.map_batches

    def counting(run, jobs, *more):
        counts.append(len(jobs))
        return original(run, jobs, *more)

    monkeypatch.setattr(devices, "map_batches", counting)
    return counts


@pytest.mark.parametrize(
    ("family", "path"), [("roberta", "packed"), ("bert", "packed"), ("deberta-v2", "general"), ("bart", "general")]
)
def test_logits_are_those_of_the_stock_network_at_any_batch_size(family, path):
    folder = tiny.save_model("m", family)
    for batch_tokens in (1, 70, 5000):
        runner = engine(folder, batch_tokens=batch_tokens)
        np.testing.assert_allclose(runner.logits(PAIRS)[0], stock(folder, PAIRS), atol=1e-4)
        assert runner.network.path == path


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
def test_mc_samples_have_the_mean_and_spread_of_stock_training_mode(family, settings):
    folder, draws, pairs = tiny.save_model("m", family, **settings), 2000, PAIRS[:2]
    torch.manual_seed(0)
    theirs = stock(folder, pairs * draws, train=True).reshape(draws, 2, 3)
    ours = engine(folder, batch_tokens=10**5).logits(pairs * (draws // 4), Sampling(4, 0)).reshape(draws, 2, 3)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) < 4.5 * theirs.std(0) * np.sqrt(2 / draws)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.12)


@pytest.mark.parametrize("rates", [{"attention_probs_dropout_prob": 0.0}, NO_HIDDEN])
def test_debertas_mc_samples_have_the_mean_and_spread_of_stock_training_mode(rates):
    """A batch shares the mask of the distances' embeddings, so draws must come from many batches."""
    folder, batches, pairs = tiny.save_model("m", **tiny.DEBERTA_V3 | rates), 150, PAIRS[:2] * 4
    network = transformers.AutoModelForSequenceClassification.from_pretrained(folder).train().requires_grad_(False)
    inputs = find_checkpoint(folder).tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, return_tensors="pt")
    torch.manual_seed(0)
    theirs = np.stack([network(**inputs).logits for _ in range(batches)]).reshape(-1, 2, 3)
    ours = engine(folder).logits(pairs, Sampling(batches, 0)).reshape(-1, 2, 3)
    assert (np.abs(ours.mean(0) - theirs.mean(0)) < 4.5 * theirs.std(0) * np.sqrt(2 / batches)).all()
    np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.15)


def test_randomness_on_another_device_is_noticed(model, monkeypatch):
    runner, states = engine(model, fast=False), iter([torch.zeros(1), torch.ones(1)])
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: next(states))
    monkeypatch.setattr(padded, "random_states", lambda _: devices.random_states(torch.device("cuda")))
    runner.network.set_sampling(True, probe_of(runner.checkpoint))
    assert runner.network.draws_globally


@pytest.mark.parametrize(("keep_loaded", "loads"), [(False, 4), (True, 2)])
def test_networks_stay_loaded_only_on_request(model, monkeypatch, keep_loaded, loads):
    loaded, original = [], runner_module.load_trained
    monkeypatch.setattr(runner_module, "load_trained", lambda found: loaded.append(found) or original(found))
    for member in [engine(model, keep_loaded=keep_loaded) for _ in range(2)] * 2:
        member.logits(PAIRS)
    assert len(loaded) == loads


def test_a_fast_path_that_disagrees_is_not_used(model, monkeypatch, capsys):
    original = packed.PackedNetwork.__call__
    monkeypatch.setattr(packed.PackedNetwork, "__call__", lambda *arguments: original(*arguments) + 0.01)
    np.testing.assert_allclose(engine(model).logits(PAIRS)[0], stock(model, PAIRS), atol=1e-4)
    assert "its own forward pass" in capsys.readouterr().err


def test_half_precision_weights_run_in_float32_and_bfloat16_only_on_request(model):
    transformers.AutoModelForSequenceClassification.from_pretrained(model).half().save_pretrained(
        tiny.save_model("half")
    )
    expected = stock("half", PAIRS)
    np.testing.assert_allclose(engine("half").logits(PAIRS)[0], expected, atol=1e-4)
    assert 1e-4 < np.abs(engine("half", dtype="bfloat16").logits(PAIRS)[0] - expected).max() < 0.3


def test_samples_depend_on_the_seed_and_not_on_threads(model):
    def sample(seed, threads):
        torch.set_num_threads(threads)
        return engine(model, batch_tokens=50).logits(PAIRS, Sampling(2, seed))

    assert np.array_equal(sample(0, 3), sample(0, 1))
    assert not np.array_equal(sample(1, 1), sample(0, 1))


def test_raising_k_computes_only_the_new_passes(model, computed):
    two = engine(model, cache=True, batch_tokens=100).logits(PAIRS, Sampling(2, 0))
    three = engine(model, cache=True, batch_tokens=100).logits(PAIRS, Sampling(3, 0))
    assert np.array_equal(two, three[:2])
    assert computed[1] * 2 == computed[0]


def test_lost_and_damaged_entries_are_computed_again(model, computed):
    first = engine(model, cache=True, batch_tokens=50).logits(PAIRS)
    lost, cut, swapped, source, *_ = (path for path in Path("cache/logits").rglob("*") if path.is_file())
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-3])
    swapped.write_bytes(source.read_bytes())
    assert np.array_equal(engine(model, cache=True, batch_tokens=50).logits(PAIRS), first)
    assert computed[1] == 3


def test_new_weights_and_settings_share_no_entry(computed):
    first = engine(tiny.save_model("m", seed=0), cache=True).logits(PAIRS)
    assert not np.allclose(engine(tiny.save_model("m", seed=1), cache=True).logits(PAIRS), first)
    engine("m", cache=True, max_length=8).logits(PAIRS)
    engine("m", cache=True, dtype="bfloat16").logits(PAIRS)
    for sampling in (Sampling(1, 0), Sampling(1, 1), Sampling(1, 0, 0.3), Sampling(1, 0)):
        engine("m", cache=True).logits(PAIRS, sampling)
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
    monkeypatch.setattr(linear.Linear, "forward", lambda layer, x: spent.append(next(times) if layer.onednn else 1.0))
    monkeypatch.setattr(linear, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    assert linear.onednn_wins_race.__wrapped__(torch.float32) == chosen


def test_the_routine_that_is_stated_is_used(routine, monkeypatch):
    assert linear.prefers_onednn(torch.device("cpu"), torch.float32) == (routine == "onednn")
    monkeypatch.setenv("DNLI_BENCH_MATRIX", "mkl")
    with pytest.raises(UsageError, match="onednn, torch or auto"):
        linear.prefers_onednn(torch.device("cpu"), torch.float32)


def test_a_network_that_reads_its_layers_weights_keeps_its_own_layers(monkeypatch):
    from transformers.models.bart.modeling_bart import BartClassificationHead

    monkeypatch.setattr(BartClassificationHead, "forward", lambda head, x: x @ head.out_proj.weight.T)
    folder = tiny.save_model("m", "bart")
    np.testing.assert_allclose(engine(folder).logits(PAIRS)[0], stock(folder, PAIRS), atol=1e-4)


def test_the_race_needs_no_clock_of_cpu_time(monkeypatch):
    for clock in ("thread_time", "process_time"):
        monkeypatch.setattr(linear.time, clock, lambda: 0.0)
    assert linear._seconds(linear.Linear(torch.ones(8, 8), None, onednn=False), torch.ones(8, 8)) > 0
