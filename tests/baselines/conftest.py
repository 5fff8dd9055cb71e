import pytest
import torch
import transformers

import tiny


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def gold(tmp_path):
    return tiny.write_gold(tmp_path / "gold.jsonl", tiny.pairs(60, seed=1))


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    """Each kind of device that this machine has."""
    return request.param


@pytest.fixture
def steps(monkeypatch):
    """The numbers of the training steps that were begun. Training is killed in the one that makes them `kill_at`."""

    class Steps(list):
        kill_at = None

    def step(trainer, *arguments, **options):
        begun.append(trainer.state.global_step + 1)
        if len(begun) == begun.kill_at:
            raise ZeroDivisionError
        return original(trainer, *arguments, **options)

    begun, original = Steps(), transformers.Trainer.training_step
    monkeypatch.setattr(transformers.Trainer, "training_step", step)
    return begun
