"""What pipelines, data frames and language models write."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

import dnli_bench
from support import INPUTS, LABELS, noisy_rows, write_jsonl

GOLD = dnli_bench.load_gold(INPUTS / "gold.jsonl")
VOTES = {"a": [7, 2, 1], "b": [8, 2, 0], "c": [1, 3, 6]}
CLEAN = {"a": [0.6, 0.3, 0.1], "b": [0.5, 0.25, 0.25], "c": [0.2, 0.2, 0.6]}
FRAME = pd.DataFrame(CLEAN, index=LABELS).T.iloc[::-1, ::-1]


def expected(probs):
    return pytest.approx(np.mean([distance.jensenshannon(VOTES[uid], probs[uid]) for uid in VOTES]), abs=1e-7)


def scored(content, **options):
    if isinstance(content, list):
        content = "\n".join(map(json.dumps, content))
    if isinstance(content, str | bytes):
        Path("run").write_bytes(content if isinstance(content, bytes) else content.encode())
        content = "run"
    return dnli_bench.score(content, GOLD, **options)


def jsd(content, **options):
    return scored(content, **options).tasks["custom"].metrics["jsd"].value


def rows(make):
    return [{"uid": uid, **make(probs)} for uid, probs in CLEAN.items()]


def cells(make):
    return "uid,probs\n" + "".join(f'{uid},"{make(probs)}"\n' for uid, probs in CLEAN.items())


def sample(uid, words, values):
    requests = [["(the prompt)", f" {word}"] for word in words]
    return {"doc_id": 0, "doc": {"uid": uid}, "arguments": requests, "filtered_resps": [[v, False] for v in values]}


SAME = {
    **{f"to_json {orient}": FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table")},
    **{
        f"to_json {o} with uids": FRAME.reset_index(names="uid").to_json(orient=o)
        for o in ("columns", "split", "table")
    },
    "to_json with initials": FRAME.set_axis(list("cne"), axis=1).to_json(),
    "a series of lists": pd.Series(CLEAN).to_json(orient="split"),
    "a column of lists": pd.Series(CLEAN).to_frame("probs").to_json(),
    "Parquet": FRAME.to_parquet(),
    "a data frame": FRAME,
    "a data frame with a uid column": FRAME.reset_index(names="uid"),
    "a data frame of lists": pd.Series(CLEAN).to_frame("probs"),
    "a series": pd.Series({uid: np.array(probs) for uid, probs in CLEAN.items()}),
    "a mapping of series": dict(FRAME.iterrows()),
    "from_arrays of a frame": dnli_bench.Predictions.from_arrays(list(CLEAN), probs=FRAME),
    "a frame with affixes": dnli_bench.Predictions.from_arrays(list(CLEAN), probs=FRAME.add_prefix("p_")),
    "a frame with no labels": dnli_bench.Predictions.from_arrays(list(CLEAN), probs=pd.DataFrame(CLEAN, list("xyz")).T),
    "NumPy scalars": cells(lambda p: [np.float32(value) for value in p]),
    "NumPy scalars by label": cells(lambda p: {np.str_(k): np.float64(v) for k, v in zip(LABELS, p, strict=True)}),
    "a NumPy array": cells(lambda p: repr(np.array([p], dtype=np.float32))),
    "a tensor": cells(lambda p: f"tensor({p}, device='cuda:0', grad_fn=<SoftmaxBackward0>)"),
    "a list of tensors": cells(lambda p: "[" + ", ".join(f"tensor({v}, dtype=torch.float16)" for v in p) + "]"),
    "a tensor a cell": "uid,e,n,c\n"
    + "".join(f"{u},tensor({e}),tensor({n}),tensor({c})\n" for u, (e, n, c) in CLEAN.items()),
    "LeWiDi's format": "".join(f"{uid}\t{probs}\n" for uid, probs in CLEAN.items()),
    "names under any field": rows(lambda p: {"order": list("cne"), "logits": [*map(math.log, p[::-1])]}),
    "id2label": rows(lambda p: {"id2label": dict(enumerate(LABELS[::-1])), "probs": p[::-1]}),
    "names in a cell": pd.DataFrame(rows(lambda p: {"labels": list(LABELS[::-1]), "scores": p[::-1]})).to_csv(),
    "votes copied along": rows(lambda p: {"labels": list("cne" if p[0] == 0.6 else "een"), "probs": p}),
    "shares copied along": rows(lambda p: {"labels": [0.1, 0.2, 0.7], "probs": p}),
    "a harness log": [sample(uid, LABELS[::-1], np.log(p[::-1]) - 3) for uid, p in CLEAN.items()],
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_same_score(form):
    assert (jsd(SAME[form]), scored(SAME[form]).warnings) == (expected(CLEAN), ())


def test_a_frames_index_outranks_its_row_order_on_a_built_in_task():
    found = noisy_rows("demo")
    frame = pd.DataFrame([row["probs"] for row in found], index=[row["uid"] for row in found])
    result = dnli_bench.score(frame.set_axis(LABELS, axis=1).iloc[::-1], "demo")
    assert (
        result == dnli_bench.score(frame.to_numpy(), "demo") == dnli_bench.score(frame.reset_index(drop=True), "demo")
    )
    assert dnli_bench.score(frame.iloc[::-1], "demo") == result


def test_stated_columns_may_be_nested_several_or_numbered():
    assert jsd([{"key": u, "out": {"p": p}} for u, p in CLEAN.items()], columns="uid=key,probs=out.p") == expected(
        CLEAN
    )
    table = "".join(f"{uid},{c},{n},{e}\n" for uid, (e, n, c) in CLEAN.items())
    assert jsd(table, columns="uid=1,probs=2+3+4", label_order="c,n,e") == expected(CLEAN)


def test_columns_may_be_stated_for_one_file(cli):
    write_jsonl("odd.jsonl", rows(lambda p: {"mine": p}))
    compare = ["compare", INPUTS / "clean.jsonl", "odd.jsonl", "--gold", INPUTS / "gold.jsonl", "--format", "json"]
    assert cli(*compare, "--columns", "odd.jsonl:probs=mine").json["comparisons"][0]["difference"] == 0
    assert "FILE:" in cli(*compare, "--columns", "probs=mine").err
    assert cli(*compare, "--columns", "typo.jsonl:probs=mine").code == 2


def test_a_row_with_fewer_names_than_values_is_not_read_by_position():
    content = rows(lambda p: {"labels": LABELS[: 2 if p[0] == 0.5 else 3], "probs": p})
    with pytest.raises(dnli_bench.InputError, match="run:2"):
        scored(content)


def test_a_models_own_words_for_the_labels_can_be_stated():
    log = [sample(uid, ["False", "True", "Neither"], np.log([c, e, n])) for uid, (e, n, c) in CLEAN.items()]
    with pytest.raises(dnli_bench.InputError, match="--label-order False=LABEL,True=LABEL"):
        scored(log)
    assert jsd(log, label_order="True=e,Neither=n,False=c") == expected(CLEAN)


@pytest.mark.parametrize("base", [2, 10])
def test_logarithms_in_another_base_are_refused_unless_they_are_called_logits(base):
    content = rows(lambda p: {"log_probs": [math.log(v, base) for v in p]})
    with pytest.raises(dnli_bench.InputError, match="logits="):
        scored(content)
    assert len(dnli_bench.read_predictions("run", columns="logits=log_probs")) == len(CLEAN)


def test_minus_infinity_is_probability_zero_but_infinity_is_refused():
    table = "uid,logprob_e,logprob_n,logprob_c\n" + "".join(f"{uid},-0.5,-0.5,-inf\n" for uid in CLEAN)
    assert jsd(table) == expected(dict.fromkeys(CLEAN, (1, 1, 0)))
    with pytest.raises(dnli_bench.InputError, match="run:2"):
        scored(table.replace("-inf", "inf"))


@pytest.mark.parametrize(
    "unusable",
    [
        {"counts": {"refused": 4}},
        {"counts": [0, 0, 0]},
        {"probs": None},
        {"probs": [math.nan] * 3},
        {"log_probs": [-math.inf] * 3},
        {"votes": ["refused", None]},
    ],
)
def test_an_item_with_no_usable_answer_is_an_error_or_uniform(unusable):
    content = [*rows(lambda p: {"probs": p})[:2], {"uid": "c", **unusable}]
    with pytest.raises(dnli_bench.InputError, match=r"run:3: .*--invalid uniform"):
        scored(content)
    result = scored(content, invalid="uniform")
    assert result.tasks["custom"].metrics["jsd"].value == expected(CLEAN | {"c": [1, 1, 1]})
    assert result.signature.endswith("|invalid:uniform")
    assert "1 of 3" in " ".join(result.warnings)


def test_refusals_are_counted_and_smoothing_adds_to_the_usable_answers():
    content = rows(lambda p: {"counts": {"e": 2, "Entailment": 1, "n": 1, "refused": 4}})
    assert "12 of 24" in scored(content).warnings[0]
    assert "--smooth" in scored(content).warnings[1]
    assert jsd(content, smooth=0.5) == expected(dict.fromkeys(CLEAN, (3.5, 1.5, 0.5)))
    assert scored(content, smooth=0.5).signature.endswith("|smooth:0.5")
    assert not any("--smooth" in warning for warning in scored(content, smooth=1).warnings)
    assert "--smooth" in scored(rows(lambda p: {"probs": p}), smooth=1).warnings[0]


def test_a_harness_log_of_generated_answers_gives_votes():
    log = [{"doc": {"id": uid}, "arguments": [], "filtered_resps": [[" neutral", "Neutral.", "e"]]} for uid in CLEAN]
    assert jsd(log) == expected(dict.fromkeys(CLEAN, (1, 2, 0)))


LINES = [json.dumps(row) for row in rows(lambda p: {"probs": p})]


@pytest.mark.parametrize(
    "content",
    [
        "[\n" + ",\n".join(LINES) + "\n]",
        ",\n".join(LINES),
        "# mine\n" + "\n".join(LINES),
        "\n\n".join(LINES),
        "\ufeff" + "\n".join(LINES),
        "\n".join(LINES).replace('"probs"', '"note": NaN, "probs"'),
        "\n".join(LINES).encode("utf-16"),
        FRAME.to_parquet(),
    ],
    ids=range(8),
)
def test_strict_takes_json_lines_and_nothing_like_it(cli, content):
    assert jsd(content) == expected(CLEAN)
    result = cli("validate", "run", "--gold", INPUTS / "gold.jsonl", "--strict")
    assert (result.code, "JSON Lines" in result.err) == (1, True)


def test_a_thousand_labels_may_come_in_another_order_on_each_row():
    rng, labels = np.random.default_rng(0), np.array([f"class {number}x" for number in range(1000)])
    probs = rng.dirichlet(np.ones(1000), 20)

    def shuffled():
        orders = [rng.permutation(1000) for _ in probs]
        return [{"uid": n, "probs": dict(zip(labels[o], probs[n, o], strict=True))} for n, o in enumerate(orders)]

    gold = dnli_bench.load_gold(write_jsonl("gold", shuffled()))
    assert dnli_bench.score(write_jsonl("run", shuffled()), gold).tasks["custom"].metrics["tvd"].value < 1e-12
