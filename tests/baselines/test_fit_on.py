"""`recalibration --fit-on`: a temperature from other labelled rows, with no vote on the task's items."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import dnli_baselines
import tiny
from support import LABELS, read_meta, read_probs, write_jsonl


def logits_of(model, rows):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(model).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    return torch.cat([network(**tokenizer(r["premise"], r["hypothesis"], return_tensors="pt")).logits for r in rows])


@pytest.fixture
def rows(model):
    """Each has one label, drawn from the model's own softmax at a temperature of 0.1."""
    pairs, rng = tiny.pairs(150, seed=7), np.random.default_rng(0)
    shares = (logits_of(model, pairs).double() / 0.1).softmax(-1).numpy()
    return [
        {"premise": pair["premise"], "hypothesis": pair["hypothesis"], "label": str(rng.choice(LABELS, p=p))}
        for pair, p in zip(pairs, shares, strict=True)
    ]


@pytest.fixture
def fit(cli, model, gold, rows):
    write_jsonl("other.jsonl", rows)

    def call(*more, file="other.jsonl", gold=gold):
        return cli(
            "baseline", "recalibration", "--model", model, "--gold", gold, "--fit-on", file, "-o", "o.jsonl", *more
        )

    return call


def fitted():
    return read_meta("o.jsonl")["tasks"]["custom"]["fitted"]


def test_the_temperature_is_the_likeliest_and_is_saved(fit, model, rows):
    assert fit("--save", "kept").code == 0
    logits, answers = logits_of(model, rows).double(), torch.tensor([LABELS.index(row["label"]) for row in rows])
    best = min(np.geomspace(0.02, 2, 2000), key=lambda t: torch.nn.functional.cross_entropy(logits / t, answers))
    assert fitted()["temperature"] == pytest.approx(best, rel=5e-3)
    assert (read_meta("o.jsonl")["track"], fitted()["fitted_on"]) == ("no-soft-labels", ["other.jsonl"])
    predicted = dnli_baselines.load("kept").predict([(row["premise"], row["hypothesis"]) for row in rows])
    np.testing.assert_allclose(predicted, (logits / best).softmax(-1), atol=2e-3)


def test_the_tasks_own_votes_change_nothing_and_need_no_dev_split(fit):
    fit()
    first = read_probs("o.jsonl")
    other = tiny.write_gold("other-gold.jsonl", tiny.pairs(60, seed=1), dev=0, test_votes=(4, 8))
    assert fit(gold=other).code == 0
    np.testing.assert_allclose(read_probs("o.jsonl"), first, atol=1e-6)


def test_any_layout_of_the_rows_gives_the_same_fit(fit, rows):
    fit()
    plain = fitted()["temperature"]
    lines = [f"{row['premise']};{row['hypothesis']};{LABELS.index(row['label'])}" for row in rows]
    Path("other.csv").write_text("\r\n".join(["a;b;y", *lines]), encoding="utf-16")
    said = ["--columns", "premise=a,hypothesis=b,label=y", "--label-code", "0=e,1=n,2=c"]
    assert fit(*said, file="other.csv").code == 0
    assert fitted()["temperature"] == pytest.approx(plain)


def test_votes_and_leaks_widen_the_track(fit, rows):
    texts = [{"premise": row["premise"], "hypothesis": row["hypothesis"]} for row in rows]
    votes = [text | {"votes": [row["label"], row["label"], "neutral"]} for text, row in zip(texts, rows, strict=True)]
    assert fit(file=write_jsonl("votes.jsonl", votes)).code == 0
    assert read_meta("o.jsonl")["track"] == "extra-soft-labels"
    copied = {key: tiny.pairs(60, seed=1)[40][key] for key in rows[0]}
    refused = fit(file=write_jsonl("leaky.jsonl", [*rows, copied]))
    assert (refused.code, "leaky.jsonl:151" in refused.err) == (1, True)
    assert fit("--allow-leak", file="leaky.jsonl").code == 0
    assert read_meta("o.jsonl")["track"] == "open"


@pytest.mark.parametrize(("pick", "cause"), [(torch.argmax, "right on all"), (torch.argmin, "--label-code")])
def test_rows_that_fix_no_temperature_are_refused(fit, model, rows, pick, cause):
    answers = pick(logits_of(model, rows), dim=-1)
    extreme = [row | {"label": LABELS[answer]} for row, answer in zip(rows, answers, strict=True)]
    result = fit(file=write_jsonl("extreme.jsonl", extreme))
    assert (result.code, cause in result.err, Path("o.jsonl").exists()) == (1, True, False)


def test_dev_size_draws_rows_and_a_dry_run_counts_them(fit):
    assert "1 × 40" in fit("--dev-size", 40, "--dry-run").out
    assert "were fitted on" not in fit("--dev-size", 40, "--split", "dev").err
    assert (fitted()["items"], fitted()["files"][0]["used"]) == (40, 40)
    assert "only 150 usable rows" in fit("--dev-size", 151).err


@pytest.mark.parametrize(
    "flags", [["--oracle"], ["--objective", "jsd"], ["--hard-labels"], ["--select", "other.jsonl"]]
)
def test_what_would_have_no_effect_is_refused(fit, flags):
    result = fit(*flags)
    assert (result.code, flags[0] in result.err) == (2, True)


def test_saved_predictions_cannot_answer_for_other_rows(cli, fit, gold):
    fit()
    result = cli("baseline", "recalibration", "--from", "o.jsonl", "--gold", gold, "--fit-on", "other.jsonl")
    assert (result.code, "--fit-on cannot be used with --from" in result.err) == (2, True)
