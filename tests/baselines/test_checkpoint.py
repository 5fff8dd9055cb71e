"""Finding a checkpoint: why one is refused, and the record that travels with a trained one."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError
from safetensors.torch import load_file

import tiny
from dnli_baselines.engine import checkpoint
from dnli_baselines.engine.checkpoint import find_checkpoint, history_of
from dnli_baselines.engine.runner import require_columns
from dnli_baselines.training.fine_tuning import fine_tune
from dnli_baselines.training.networks import starting_network
from dnli_bench.data.labels import NLI_LABELS
from dnli_bench.io.errors import InputError, UnavailableError


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Puts a folder where the hub's client, offline, finds it under a repository's name."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def call(folder):
        repository, commit = tmp_path / "hub/models--someone--model", "a" * 40
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        return "someone/model"

    return call


@pytest.mark.parametrize(("error", "remedy"), [(GatedRepoError, "hf auth login"), (RevisionNotFoundError, "After @")])
def test_the_hubs_refusals_are_explained(monkeypatch, error, remedy):
    monkeypatch.setattr(checkpoint, "hf_hub_download", Mock(side_effect=error("refused", response=Mock(headers={}))))
    with pytest.raises(UnavailableError, match=f"someone/model@v9: .*{remedy}"):
        find_checkpoint("someone/model@v9")


def test_a_revision_that_cannot_be_had_offline_is_explained(model, upload):
    with pytest.raises(UnavailableError, match="this revision is not in the cache"):
        find_checkpoint(f"{upload(model)}@v9")


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (("entailment", "not_entailment"), "two-label NLI model"),
        (("score",), "has 1 output"),
        (("LABEL_0", "LABEL_1", "LABEL_2"), "id2label"),
    ],
)
def test_outputs_that_are_not_the_tasks_labels_are_explained(labels, cause):
    with pytest.raises(InputError, match=cause):
        require_columns(find_checkpoint(tiny.save_model("m", labels=labels)), NLI_LABELS)


def test_a_family_with_no_multiple_choice_class_is_explained():
    with pytest.raises(InputError, match="no multiple-choice class for the bart family"):
        starting_network(find_checkpoint(tiny.save_model("m", "bart")), None)


@pytest.mark.parametrize("how", ["alone", "named in the config", "as a shard"])
def test_safetensors_can_be_insisted_on(how):
    folder = Path(tiny.save_model("m"))
    find_checkpoint("m", safetensors_only=True)
    weights, config = load_file(folder / "model.safetensors"), json.loads((folder / "config.json").read_text())
    torch.save(weights, folder / "pytorch_model.bin")
    if how == "named in the config":
        (folder / "config.json").write_text(json.dumps(config | {"transformers_weights": "pytorch_model.bin"}))
    else:
        (folder / "model.safetensors").rename("elsewhere")
    if how == "as a shard":
        index = {"weight_map": dict.fromkeys(weights, "pytorch_model.bin")}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    find_checkpoint("m")
    with pytest.raises(InputError, match="safetensors"):
        find_checkpoint("m", safetensors_only=True)


def test_a_track_survives_save_pretrained_and_the_hub(model, upload):
    job = tiny.job(model)
    job.facts["track"] = "dev-soft-labels"
    trained = fine_tune(job, Path("models"), "")
    for auto in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
        auto.from_pretrained(trained).save_pretrained("copy")
    history = history_of(find_checkpoint(upload("copy")))
    assert (history["track"], history["examples"]) == ("dev-soft-labels", 48)
    assert history == json.loads((trained / "dnli-bench.json").read_text())


def test_a_record_that_is_only_beside_the_model_is_found_here_and_on_the_hub(upload):
    folder = Path(tiny.save_model("m"))
    assert history_of(find_checkpoint("m")) == {}
    (folder / "dnli-bench.json").write_text('{"track": "open"}')
    assert [history_of(find_checkpoint(name)) for name in ("m", upload(folder))] == [{"track": "open"}] * 2


def test_of_two_records_the_wider_track_holds_and_a_damaged_one_is_refused():
    folder = Path(tiny.save_model("m", dnli_bench={"track": "open"}))
    (folder / "dnli-bench.json").write_text('{"track": "no-soft-labels"}')
    assert history_of(find_checkpoint("m"))["track"] == "open"
    (folder / "dnli-bench.json").write_text('{"track": "no-soft')
    with pytest.raises(InputError, match=r"dnli-bench\.json is damaged"):
        history_of(find_checkpoint("m"))
    with pytest.raises(InputError, match=r"config\.json is damaged"):
        history_of(find_checkpoint(tiny.save_model("other", dnli_bench={"track": "best"})))
