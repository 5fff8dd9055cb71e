"""The predictors that come with dnli-bench, on their real checkpoints."""

import json
from pathlib import Path

import numpy as np
import peft
import pytest
import transformers
from scipy.special import softmax

import dnli_baselines
import dnli_bench
from support import LABELS, ROOT, read_jsonl, snapshot

BUILT_IN = Path(dnli_baselines.__file__).with_name("predictors")
ENTRIES = ROOT / "submissions"


@pytest.mark.parametrize(
    ("name", "entry", "track"),
    [
        ("small", "small", "extra-soft-labels"),
        ("base", "base", "extra-soft-labels"),
        ("large", "public-stack", "dev-soft-labels"),
        ("best", "best", "extra-soft-labels"),
    ],
)
def test_a_built_in_predictor_is_the_one_that_the_board_verifies(name, entry, track):
    folders = BUILT_IN / name, ENTRIES / entry
    built_in, entered = (json.loads((folder / "predictor.json").read_bytes()) for folder in folders)
    assert (built_in["tasks"], built_in["track"], built_in["obstacle"]) == (entered["tasks"], track, None)
    assert dnli_baselines.load(name).tasks == tuple(entered["tasks"])
    first, second = (sorted(snapshot(folder / "adapters").values()) for folder in folders)
    assert first == second


def test_the_default_covers_the_benchmark_with_one_network_for_pairs_and_one_for_stories():
    assert set(dnli_baselines.load().tasks) == {"chaosnli-s", "chaosnli-m", "chaosnli-alpha", "pk2019", "unli"}
    assert len(list((BUILT_IN / "base/adapters").iterdir())) == 2


# The last two are what earlier releases called `small` and `base`, so users hold copies of them.
@pytest.mark.parametrize("entry", ["small", "base", "minilm-recalibration", "base-votes"])
def test_a_predictor_repeats_its_entrys_run(real_data, lacking, entry):
    stored = {(row["task"], row["uid"]): row["probs"] for row in read_jsonl(ENTRIES / entry / "runs/run1.jsonl")}
    predictor = dnli_baselines.load(ENTRIES / entry)
    for name in predictor.tasks:
        task = dnli_bench.load_task(name)
        try:
            found = predictor.predict(task.test.texts[:4], task=name)
        except dnli_bench.UnavailableError as error:
            lacking(str(error))
        expected = [[stored[name, uid][label] for label in task.labels] for uid in task.test.uids[:4]]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_small_needs_no_gold_and_gives_what_peft_and_its_fit_give(cli, lacking):
    pair = "A dog runs.", "An animal moves."
    result = cli("predict", *pair, "--predictor", "small", "--format", "json")
    if result.code == 3:
        lacking(result.err)
    fit = json.loads((BUILT_IN / "small/predictor.json").read_bytes())["tasks"]["chaosnli-s"]["model"]
    [member] = fit["members"]
    checkpoint = transformers.AutoModelForSequenceClassification.from_pretrained(member["checkpoint"])
    network = peft.PeftModel.from_pretrained(checkpoint, BUILT_IN / "small" / member["adapter"]["folder"])
    tokens = transformers.AutoTokenizer.from_pretrained(member["checkpoint"])(*pair, return_tensors="pt")
    logits = network(**tokens).logits[0, [checkpoint.config.label2id[label] for label in LABELS]].detach().numpy()
    scale = np.exp(np.dot(fit["slopes"], [np.log1p(logits.std()) - 1, -1]))
    expected = softmax(scale * fit["weights"][0] * logits + fit["bias"])
    assert result.json["probs"] == pytest.approx(dict(zip(LABELS, expected, strict=True)), abs=1e-3)
    assert "--task" in result.err
