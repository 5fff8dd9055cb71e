"""docs/trainer_example.py, run as it stands. A tiny network in a folder takes the checkpoint's name."""

import re

import numpy as np
import pytest
import torch
from scipy import special
from scipy.spatial import distance

import tiny
from support import LABELS, ROOT

EXAMPLE = (ROOT / "docs" / "trainer_example.py").read_text("utf-8")


@pytest.mark.parametrize("family", ["roberta", "bart"])
def test_the_trainer_example_works_as_pasted(family, capsys):
    tiny.save_model(re.search(r'checkpoint = "(.*)"', EXAMPLE)[1], family, labels=LABELS[::-1])
    names = {}
    exec(EXAMPLE, names)
    trainer, held_out = names["trainer"], names["data"]["test"]
    assert names["rows"]["labels"] == names["votes"].human[:, ::-1].tolist()
    epochs = [entry["eval_jsd"] for entry in trainer.state.log_history if "eval_jsd" in entry][:3]
    with torch.no_grad():
        logits = np.array([trainer.model(torch.tensor([row["input_ids"]])).logits[0].tolist() for row in held_out])
    shares = np.array(held_out["labels"])
    jsd = distance.jensenshannon(shares, special.softmax(logits, axis=1), axis=1).mean()
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(jsd, abs=1e-5) == min(epochs)
    cross_entropy = -(shares * special.log_softmax(logits, axis=1)).sum(axis=1).mean()
    assert trainer.state.log_history[-1]["eval_loss"] == pytest.approx(cross_entropy, abs=1e-5)
