import gzip
import random
from pathlib import Path

import numpy as np
import pytest

import dnli_bench
import tiny
from support import LABELS, ROOT, noisy_rows, read_jsonl, read_meta, read_probs, write_jsonl


def track(cli, *sources):
    result = cli("baseline", "deep_ensemble", *(flag for source in sources for flag in ("--from", source)))
    assert result.code == 0, result.err
    return read_meta("deep_ensemble.jsonl")["track"], result.err


def test_entries_pass_on_their_track(cli, real_data):
    folder = ROOT / "submissions"
    assert track(cli, folder / "stacked", folder / "stacked-student/runs/run1.jsonl")[0] == "dev-soft-labels"


def test_an_unknown_track_is_said_to_be_so_at_every_step(cli):
    runs = [write_jsonl(f"{seed}.jsonl", noisy_rows("demo", seed)) for seed in range(2)]
    found, said = track(cli, *runs)
    assert (found, 'the track of "0.jsonl", "1.jsonl" is unknown' in said) == ("unknown", True)
    assert "dev-soft-labels or wider" in cli("baseline", "recalibration", "--from", "deep_ensemble.jsonl").err


def test_an_oracle_run_keeps_its_meta_file_and_its_track(cli):
    write_jsonl("a.jsonl", noisy_rows("demo"))
    cli("baseline", "recalibration", "--from", "a.jsonl", "--oracle", "-o", "run.jsonl")
    result = cli("baseline", "chance", "--task", "demo", "-o", "run.json")
    assert (result.code, "already describes run.jsonl" in result.err, read_meta("run.jsonl")["track"]) == (
        1,
        True,
        "open",
    )
    Path("run.jsonl.gz").write_bytes(gzip.compress(Path("run.jsonl").read_bytes().replace(b"\n", b"\r\n")))
    found, said = track(cli, "a.jsonl", "run.jsonl.gz")
    assert (found, "describes other predictions" in said) == ("open", False)
    write_jsonl("run.jsonl", read_jsonl("run.jsonl")[::-1])
    found, said = track(cli, "a.jsonl", "run.jsonl")
    assert (found, "describes other predictions" in said) == ("open", True)


def test_a_copy_of_an_oracle_run_is_still_open(cli):
    write_jsonl("a.jsonl", noisy_rows("demo"))
    cli("baseline", "recalibration", "--from", "a.jsonl", "--oracle", "-o", "run.jsonl")
    cli("baseline", "chance", "--task", "demo")
    Path("copy.jsonl").write_bytes(Path("run.jsonl").read_bytes())
    assert track(cli, "chance.jsonl", "copy.jsonl")[0] == "open"


def test_the_output_replaces_no_recipe_and_saved_runs_make_no_predictor(cli, model, gold):
    Path("mine.toml").write_text("passes = 2")
    result = cli("baseline", "softmax", "--model", model, "--gold", gold, "--recipe", "mine.toml", "-o", "mine.toml")
    assert (result.code, Path("mine.toml").read_text()) == (1, "passes = 2")
    assert "cannot answer for new texts" in cli("baseline", "recalibration", "--from", "a", "--save", "kept").err


def test_split_dev_shows_and_writes_no_test_item(cli, model, gold):
    command = ["baseline", "recalibration", "--model", model, "--gold", gold, "--format", "json"]
    scored = cli(*command, "--split", "dev", "-o", "dev.jsonl").json["tasks"]["custom"]
    cli(*command, "-o", "all.jsonl")
    assert (scored["split"], scored["n"]) == ("dev", 20)
    np.testing.assert_allclose(read_probs("dev.jsonl"), read_probs("all.jsonl")[:20], atol=1e-5)
    assert cli("baseline", "stacked", "--from", "dev.jsonl", "--gold", gold, "--split", "dev").code == 0


def with_votes(rows, seed):
    """Five votes: each goes to the cue's label with probability 0.6, as in the gold."""
    rng = random.Random(seed)
    for row in rows:
        votes = rng.choices(LABELS, [3 if label == row["label"] else 1 for label in LABELS], k=5)
        yield row | {
            "votes": votes,
            "label": max(LABELS, key=lambda label: (votes.count(label), label == row["label"])),
        }


def test_training_on_votes_ends_closer_to_held_out_votes_than_on_their_majority(cli, gold):
    Path("tiny.toml").write_text(f'model = "{tiny.save_model("start", spread=0.05)}"\n{tiny.RECIPE}')
    write_jsonl("train.jsonl", with_votes(tiny.pairs(230, seed=5), seed=0))
    command = [
        "baseline",
        "softmax",
        "--recipe",
        "tiny.toml",
        "--train",
        "train.jsonl",
        "--gold",
        gold,
        "--format",
        "json",
    ]
    majority = cli(*command)
    assert ("--columns" in majority.err, read_meta("softmax.jsonl")["track"]) == (True, "no-soft-labels")
    votes = cli(*command, "--columns", "votes=votes", "--save-model", "bare")
    assert (read_meta("softmax.jsonl")["track"], "no calibration" in votes.err) == ("extra-soft-labels", True)
    assert votes.value("jsd") < majority.value("jsd") / 2


def test_votes_that_share_a_premise_with_chaosnli_are_dropped_and_counted(cli, real_data, model):
    premises = [texts[0].upper() for texts in dnli_bench.load_task("chaosnli-m").full.texts[98:101]]
    rows = list(with_votes(tiny.pairs(40, seed=5), seed=0))
    write_jsonl("train.jsonl", [*rows, *(rows[0] | {"premise": premise} for premise in premises)])
    Path("tiny.toml").write_text("[nli]\ndisputed_only = true\nselect_examples = 2")
    command = ["baseline", "softmax", "--model", model, "--recipe", "tiny.toml", "--train", "train.jsonl"]
    assert "disputed_only" in cli(*command, "--task", "chaosnli-s").err
    assert (
        "3 rows with a premise or story"
        in cli(*command, "--task", "chaosnli-s", "--split", "dev", "--columns", "votes=votes").err
    )
    source = read_meta("softmax.jsonl")["models"][0]["training"]["train"][0]
    assert (source["shared_premises_dropped"], source["used"]) == (
        3,
        sum(len(set(row["votes"])) > 1 for row in rows) - 2,
    )


def test_a_model_trained_for_other_gold_has_no_known_track_on_the_benchmark(cli, real_data, model, gold):
    train = write_jsonl("train.jsonl", tiny.pairs(20, seed=5))
    cli("baseline", "softmax", "--model", model, "--train", train, "--gold", gold, "--save-model", "bare")
    assert "Track: unknown" in cli("baseline", "softmax", "--model", "bare", "--task", "pk2019").err


@pytest.mark.parametrize("mirrored", [True, False])
def test_every_training_sample_is_pinned_and_read(shared, monkeypatch, mirrored):
    from dnli_baselines.training.sources import SAMPLES, read_sample

    if mirrored:
        monkeypatch.delenv("DNLI_BENCH_DATA")
        monkeypatch.setenv("DNLI_BENCH_MIRROR", shared.as_uri())
    sizes = [len(read_sample(name, None)) for name in (SAMPLES if mirrored else ["corpora/alphanli/test.jsonl"])]
    assert sizes[:6] == ([5498, 9824, 10000, 1000, 11875, 3059] if mirrored else [3059])
    assert sizes[9:] == ([2740, 2464, 3040] if mirrored else [])
    assert Path("cache/data/corpora").exists() == mirrored


@pytest.mark.parametrize(
    ("sample", "task", "least"),
    [
        ("snli/snli_1.0_train_0.01.jsonl.gz", "chaosnli-s", 0.7),
        ("mnli/train_10k.jsonl", "chaosnli-m", 0.7),
        ("alphanli/train_7pct.jsonl", "chaosnli-alpha", 0.75),
    ],
)
def test_the_teachers_labels_belong_to_their_rows_and_to_no_scored_item(shared, sample, task, least):
    from dnli_baselines.training.sources import read_sample

    scored = {texts for name in (task, "unli", "pk2019") for texts in dnli_bench.load_task(name).full.texts}
    own, taught = (read_sample(f"corpora/{sample}{choice}", None) for choice in ("", ":best"))
    label_of = dict(zip(own.inputs.texts, own.answers, strict=True))
    agrees = [label_of[texts] == label for texts, label in zip(taught.inputs.texts, taught.answers, strict=True)]
    assert (np.mean(agrees) > least, scored.isdisjoint(taught.inputs.texts)) == (True, True)
    if task == "chaosnli-s":
        graded = read_sample(f"corpora/{sample}:best-unli", None)
        assert np.corrcoef(graded.scores, taught.shares[:, 0])[0, 1] > 0.7


def test_a_student_of_the_teachers_labels_has_its_track(cli, shared, model):
    flags = ("--recipe", tiny.write_recipe(model, examples=32), "--task", "chaosnli-m", "--split", "dev")
    trained = cli("baseline", "softmax", *flags, "--train", "corpora/mnli/train_10k.jsonl:best")
    assert "Track: extra-soft-labels" in trained.err
    assert cli("baseline", "softmax", *flags, "--train", "corpora/alphanli/test.jsonl:best").code == 2
