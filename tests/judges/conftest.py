import csv
from pathlib import Path

import numpy as np
import pytest


class Study:
    """Writes votes and judges' answers into the test's folder. Item i has the uid "i<i>", and annotator j is "a<j>"."""

    def __init__(self, cli):
        self.cli, self.random = cli, np.random.default_rng(0)

    def table(self, name, header, rows):
        with Path(name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        return name

    def votes(self, columns, **fields):
        """Each column is one annotator's votes, with None where they did not vote. `fields` have a value an item."""
        rows = [
            [f"i{item}", f"a{who}", vote, *(values[item] for values in fields.values())]
            for who, column in enumerate(columns)
            for item, vote in enumerate(column)
            if vote is not None
        ]
        return self.table("votes.csv", ["item", "annotator", "vote", *fields], rows)

    def answers(self, name, labels):
        rows = [[f"i{item}", label] for item, label in enumerate(labels) if label is not None]
        return self.table(f"{name}.csv", ["uid", "label"], rows)

    def truth(self, size, labels=("No", "Yes"), shares=None):
        return self.random.choice(labels, size, p=shares).tolist()

    def rater(self, truth, noise=0.2):
        """Someone who gives the true label or, with the chance `noise`, that of a random item."""
        return [truth[self.random.integers(len(truth))] if self.random.random() < noise else each for each in truth]

    def run(self, *arguments):
        roles = [] if "--gold-columns" in arguments else ["--gold-columns", "vote=vote"]
        return self.cli("judge", "--gold", "votes.csv", *roles, *arguments)

    def json(self, *arguments):
        return self.run(*arguments, "--format", "json").json

    def text(self, *arguments):
        """The terminal's output on one line."""
        result = self.run(*arguments)
        assert result.code == 0, result.err
        return " ".join(result.out.split())


@pytest.fixture
def study(cli):
    return Study(cli)


@pytest.fixture
def truth(study):
    """The true labels of 120 items, on which four annotators have voted."""
    labels = study.truth(120)
    study.votes([study.rater(labels) for _ in range(4)])
    return labels
