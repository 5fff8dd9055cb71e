"""Finding a checkpoint: why one is refused, and the record that travels with a trained one."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, RevisionNotFoundError
from safetensors.torch import load_file

import tiny
from dnli_baselines import Softmax
from dnli_baselines.engine.checkpoint import find_checkpoint
from dnli_bench import InputError, UnavailableError
from support import LABELS

COMMIT = "a" * 40


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Puts a folder where the hub's client, offline, finds it under a repository's name."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def call(folder):
        repository = tmp_path / "hub/models--someone--model"
        shutil.copytree(folder, repository / "snapshots" / COMMIT)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(COMMIT)
        return "someone/model"

    return call


def hub_answers(monkeypatch, error, status=404):
    """Make the client's every request for a file end in this error."""
    failure = error("refused", response=Mock(headers={}, status_code=status))
    monkeypatch.setattr(huggingface_hub.file_download, "get_hf_file_metadata", Mock(side_effect=failure))


def track_of(model):
    return Softmax(str(model)).fit("demo").run().track


@pytest.mark.parametrize(("error", "remedy"), [(GatedRepoError, "hf auth login"), (RevisionNotFoundError, "After @")])
def test_the_hubs_refusals_are_explained(monkeypatch, upload, error, remedy):
    hub_answers(monkeypatch, error)
    with pytest.raises(UnavailableError, match=f"someone/model@v9: .*{remedy}"):
        tiny.predict("someone/model@v9")


def test_a_revision_that_cannot_be_had_offline_is_explained(model, upload):
    with pytest.raises(UnavailableError, match=r"someone/model@v9: .*revision"):
        tiny.predict(f"{upload(model)}@v9")


@pytest.mark.parametrize("status", [None, 403, 503])
def test_an_adapter_is_refused_while_the_hub_cannot_say_which_files_it_has(model, upload, monkeypatch, status):
    """Its config.json, which the cache lacks, might name its labels."""
    tiny.someones_adapter(tiny.load_classifier(model), task_type=None, target_modules=["query"])
    if status:
        hub_answers(monkeypatch, HfHubHTTPError, status)
    with pytest.raises(UnavailableError, match="connection"):
        tiny.predict(upload("theirs"))


def test_files_that_a_mirror_or_the_cache_knows_to_be_absent_are_absent(model, upload, monkeypatch):
    theirs = tiny.someones_adapter(tiny.load_classifier(model))
    tiny.name_labels(labels=LABELS[::-1])
    expected, name = tiny.one_at_a_time(theirs, transformers.AutoTokenizer.from_pretrained(model)), upload("theirs")
    name += f"@{COMMIT}"
    with monkeypatch.context() as mirror:
        hub_answers(mirror, HfHubHTTPError)
        tiny.assert_close(tiny.predict(name), expected[:, ::-1])
    with monkeypatch.context() as hub:  # the hub's own 404 names the commit, and the client then remembers it
        response = Mock(headers={"X-Repo-Commit": COMMIT}, status_code=404)
        absent = Mock(side_effect=huggingface_hub.errors.RemoteEntryNotFoundError("absent", response=response))
        hub.setattr(huggingface_hub.file_download, "get_hf_file_metadata", absent)
        tiny.predict(name)
    tiny.assert_close(tiny.predict(name, cache=False), expected[:, ::-1])


def test_offline_a_whole_checkpoint_runs_but_its_track_is_unknown_and_its_tokenizer_must_be_whole(model, upload, cli):
    name = upload(model)
    tiny.assert_close(tiny.predict(name), tiny.stock(model))
    assert Softmax(name).fit("demo").run().meta["unknown_tracks"] == [name]
    next(Path("hub").rglob("tokenizer_config.json")).unlink()
    assert cli("baseline", "softmax", "--task", "demo", "--model", name).code == 3


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_no_kernel_is_loaded_from_the_hub(upload, monkeypatch, key):
    config = Path(tiny.save_model("m"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {key: "someone/kernel"}))
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    for loader in ("kernelize", "lazy_import_flash_attention"):
        monkeypatch.setattr(transformers.modeling_utils, loader, Mock(side_effect=AssertionError))
    assert tiny.predict(tiny.trained("m")).shape == (12, 3)


@pytest.mark.parametrize("settings", [{"family": "yoso"}, {"quantization_config": {"quant_method": "eetq"}}])
def test_a_network_that_fetches_kernels_itself_is_refused_beside_a_gpu(upload, monkeypatch, settings):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    folder = tiny.save_model("m", **settings)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        tiny.predict(folder, device="cpu")


@pytest.mark.parametrize("target", ["base/config.json", "theirs/adapter_config.json"])
def test_no_output_lands_on_a_checkpoint_or_its_base(cli, target):
    tiny.someones_adapter(tiny.load_classifier(tiny.save_model("base")))
    tiny.name_labels()
    before = Path(target).read_bytes()
    assert cli("baseline", "softmax", "--task", "demo", "--model", "theirs", "-o", target).code in (1, 2)
    assert Path(target).read_bytes() == before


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
        tiny.predict(tiny.save_model("m", labels=labels))


def test_a_family_with_no_multiple_choice_class_is_explained():
    with pytest.raises(InputError, match="no multiple-choice class for the bart family"):
        tiny.trained(tiny.save_model("m", "bart"), texts=tiny.STORIES)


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


def test_a_history_survives_save_pretrained_and_the_hub(upload):
    trained = tiny.trained(tiny.save_model("m", dnli_bench={"track": "dev-soft-labels"}))
    for auto in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
        auto.from_pretrained(trained).save_pretrained("copy")
    history = Softmax(upload("copy")).fit("demo").run().meta["models"][0]["training"]
    assert (history["track"], history["examples"]) == ("dev-soft-labels", 48)
    assert history == tiny.history(trained)


def test_a_history_that_is_only_beside_the_model_is_found_here_and_on_the_hub(upload):
    folder = Path(tiny.save_model("m"))
    assert track_of(folder) == "no-soft-labels"
    (folder / "dnli-bench.json").write_text('{"track": "open"}')
    assert [track_of(name) for name in (folder, upload(folder))] == ["open"] * 2


def test_of_two_histories_the_wider_track_holds_and_a_damaged_one_is_refused():
    folder = Path(tiny.save_model("m", dnli_bench={"track": "open"}))
    (folder / "dnli-bench.json").write_text('{"track": "no-soft-labels"}')
    assert track_of(folder) == "open"
    (folder / "dnli-bench.json").write_text('{"track": "no-soft')
    for damaged in (folder, tiny.save_model("other", dnli_bench={"track": "best"})):
        with pytest.raises(InputError, match="damaged"):
            track_of(damaged)
