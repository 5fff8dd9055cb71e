import random
import re

import numpy as np
import pytest
from sklearn.linear_model import Ridge as PlainRidge

from audit.made_up import biased
from dnli_bench.audit import learners as frozen
from dnli_bench.audit.dataset import LearningTask, Trial
from support import write_jsonl


def test_a_checkpoint_learns_and_resumes_run_by_run(cli):
    import tiny

    rows = [
        {"writer": row["label"], "question": row["hypothesis"], "choices": ["w1", "w2"], "answer": "A"}
        for row in tiny.pairs(150, 0)
    ]
    rows[0]["question"] += " w3" * 200
    model = tiny.save_model("bert", "bert", head=None, spread=0.05)
    path = write_jsonl("data.jsonl", rows)
    command = ["audit", path, "--model", model, "--learning-rate", 3e-3, "--repeats", 1, "--format", "json"]
    recognition = [*command, "--epochs", 10, "--experiment", "recognition"]
    first = cli(*recognition)
    assert min(first.json["recognition"]["f1"]) > 0.8
    assert "tokens of 1 input" in first.err
    assert cli(*recognition).json == first.json
    plan = cli(*recognition, "--experiment", "id_feature", "--dry-run")
    assert re.findall(r"(\d+) fine-tunings, (\d+)", plan.out) == [("4", "3")]
    assert cli(*command, "--epochs", 2, "--experiment", "id_feature").json["id_feature"]["with_id"] == 1


def hashed(texts):
    vectors = np.array([np.random.default_rng([*text.encode()]).normal(size=6) for text in texts], dtype=np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_the_frozen_head_is_scikit_learns_ridge():
    texts = [f"t{number}" for number in range(200)]
    vectors = hashed(texts)
    answers = (vectors[:, :3] + np.random.default_rng(0).normal(size=(200, 3)) / 3).argmax(axis=1)
    run = Trial(LearningTask(tuple((text,) for text in texts), None, answers), np.arange(120), np.arange(140, 200), 0)
    centred = vectors - vectors.mean(axis=0)
    features, shares = centred / np.sqrt((centred**2).sum(axis=1).mean()), np.bincount(answers) / 200
    model = PlainRidge(30, fit_intercept=False).fit(features[:120], np.eye(3)[answers[:120]] - shares)
    (found,) = frozen.FrozenLearner("hashed", hashed).predict([run], "")
    assert found.tolist() == (model.predict(features[140:]) + shares).argmax(axis=1).tolist()


def test_vectors_are_the_mean_token_whatever_the_padding_and_are_computed_once(monkeypatch):
    import torch
    import transformers

    import tiny
    from dnli_baselines.training.audit import embedding_function

    model, texts = tiny.save_model("bert", "bert", head=None), ["w1 w2 w3 w4 w5", "w7", "never w2", "w7"]
    network, tokenizer = (
        transformers.AutoModel.from_pretrained(model),
        transformers.AutoTokenizer.from_pretrained(model),
    )
    with torch.no_grad():
        means = [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(dim=0) for text in texts]
    expected = np.array([(mean / mean.norm()).numpy() for mean in means])
    assert embedding_function(model, "cpu")(texts) == pytest.approx(expected, abs=1e-5)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", lambda *_, **__: pytest.fail("loaded again"))
    assert embedding_function(model, "cpu")(texts) == pytest.approx(expected, abs=1e-5)


def test_a_frozen_encoder_finds_writers_who_favour_different_answers(cli):
    import tiny

    rng, rows = random.Random(0), []
    for number in range(300):
        choices, own = rng.sample(["w1", "w2", "w3"], 3), ["w1", "w2"][number % 2]
        question = " ".join(
            [own, *rng.choices(tiny.FILLERS[4:], k=2)] if number % 4 < 2 else rng.choices(tiny.FILLERS[4:], k=3)
        )
        rows.append({"writer": own, "question": question, "choices": choices, "answer": choices.index(own)})
    command = [
        "audit",
        write_jsonl("data.jsonl", rows),
        "--model",
        f"frozen:{tiny.save_model('bert', 'bert', head=None)}",
    ]
    result = cli(*command, "--format", "json").json
    assert (result["learner"], result["id_feature"]["with_id"] > 0.95) == ("frozen:bert", True)
    assert {"id_feature", "generalisation"} <= biased(result)
    assert cli(*command, "--epochs", 1).code == 2
