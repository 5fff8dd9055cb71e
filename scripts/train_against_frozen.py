"""Compare a predictor that `train` saved with scikit-learn's logistic regression on an encoder's frozen vectors.

python scripts/train_against_frozen.py TASK_FILE PREDICTOR ENCODER
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression

import dnli_baselines
import dnli_bench
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_baselines.models.encoder import Features, SentenceEncoder
from dnli_bench.data import Floats
from dnli_bench.metrics.catalogue import cross_entropy


def frozen_regression(task: dnli_bench.Task, encoder: str) -> Floats:
    """Return the test predictions of logistic regression on the votes, with the penalty that is best on dev."""
    features = Features(SentenceEncoder(find_checkpoint(encoder), dnli_baselines.EngineSettings()))
    parts = [features.of(part.inputs, "") for part in (task.train, task.dev, task.test)]
    train, dev, test = ((part - parts[0].mean(axis=0)) / parts[0].std(axis=0) for part in parts)
    items, labels = np.nonzero(task.train.human)
    fits = [
        LogisticRegression(C=strength, max_iter=200).fit(train[items], labels, task.train.human[items, labels])
        for strength in (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03)
    ]
    best = min(fits, key=lambda fit: cross_entropy(task.dev.human, fit.predict_proba(dev)).mean())
    predicted: Floats = best.predict_proba(test)
    return predicted


def main(task_file: str, predictor: str, encoder: str) -> None:
    task = dnli_bench.load_task(task_file)
    frozen, trained = (
        dnli_bench.Predictions.from_arrays(task.test.uids, probs=probs, label_order=task.labels)
        for probs in (frozen_regression(task, encoder), dnli_baselines.load(predictor).predict(task.test.texts))
    )
    scores = dnli_bench.score(frozen, task).tasks[task.name].metrics
    for row in dnli_bench.compare(frozen, trained, task=task, metrics="all").comparisons:
        if row.metric in ("kl", "cross_entropy", "wasserstein") and row.ci:
            low, high = row.ci
            change = f"{row.difference:+.4f} [{low:+.4f}, {high:+.4f}]"
            print(f"{task.name}, {row.metric}: frozen {scores[row.metric]}; trained minus frozen {change}")


if __name__ == "__main__":
    main(*sys.argv[1:])
