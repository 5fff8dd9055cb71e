"""Training on graded labels."""

import random

import numpy as np
import pytest
import transformers

import dnli_bench
import tiny
from dnli_baselines import Fitting, Recalibration, Softmax, Training, load
from support import LABELS, write_jsonl

PAIRS = [(row["premise"], row["hypothesis"]) for row in tiny.pairs(12, seed=2)]

GRADES = dict(zip(LABELS, (0.1, 0.9, 0.5), strict=True))  # unlike the probability of entailment


def graded_rows(count, seed):
    return [{"a": row["premise"], "b": row["hypothesis"], "y": GRADES[row["label"]]} for row in tiny.pairs(count, seed)]


GRADED = "graded.jsonl:premise=a,hypothesis=b,score=y"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("rank", [0, 8])
def test_one_network_learns_labels_and_graded_labels(made_up_gold, capsys, rank):
    files = [write_jsonl("labels.jsonl", tiny.pairs(120, seed=5)), write_jsonl("graded.jsonl", graded_rows(120, 6))]
    start = tiny.save_model("base", labels=LABELS[::-1], spread=0.05)
    training = Training(
        recipe=tiny.write_recipe(start, adapter_rank=rank, epochs=8, dropout=False), train=files, columns=GRADED
    )
    plain = Softmax(training=training).fit(["chaosnli-m", "unli"])
    labels = [LABELS.index(row["label"]) for row in tiny.pairs(12, seed=2)]
    assert plain.predict(PAIRS, "chaosnli-m").argmax(1).tolist() == labels
    np.testing.assert_allclose(plain.predict(PAIRS, "unli")[:, 0], [GRADES[LABELS[at]] for at in labels], atol=0.1)
    assert plain.run().track == "extra-soft-labels"

    plain.save_weights("bare")
    Recalibration("bare", fitting=Fitting(calibrate_on="chaosnli-m")).fit(["chaosnli-m", "unli"]).save("kept")
    assert "unli: predicted by the graded head" in capsys.readouterr().err
    np.testing.assert_allclose(load("kept").predict(PAIRS, "unli"), plain.predict(PAIRS, "unli"), atol=1e-5)
    if not rank:
        assert transformers.AutoModelForSequenceClassification.from_pretrained("bare").num_labels == 3


@pytest.mark.parametrize("value", [1.5, -0.1, "high", None, True])
def test_a_graded_label_outside_0_to_1_names_its_line(cli, model, gold, value):
    rows = graded_rows(9, 0)
    write_jsonl("graded.jsonl", [*rows[:6], rows[6] | {"y": value}, *rows[7:]])
    result = cli(
        "baseline", "softmax", "--model", model, "--gold", gold, "--train", "graded.jsonl", "--columns", GRADED
    )
    assert (result.code, "graded.jsonl:7: the graded label" in result.err) == (1, True), result.err


@pytest.mark.parametrize("task", ["unli", "pk2019"])
def test_the_test_items_of_tasks_with_no_dev_split_are_guarded(cli, real_data, model, task):
    chaos = {premise for premise, _ in dnli_bench.load_task("chaosnli-s").full.texts}
    pair = random.Random(0).choice([each for each in dnli_bench.load_task(task).test.texts if each[0] not in chaos])
    write_jsonl("graded.jsonl", [*graded_rows(9, 0), {"a": pair[0], "b": pair[1], "y": 0.5}])
    result = cli(
        "baseline", "softmax", "--model", model, "--task", "chaosnli-m", "--train", "graded.jsonl", "--columns", GRADED
    )
    assert (result.code, "graded.jsonl:10" in result.err, f"1 in {task}" in result.err) == (1, True, True)
