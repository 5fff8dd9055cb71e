from pathlib import Path

import datasets
import pytest

import tiny
from dnli_baselines.training.corpus import draw, joined
from dnli_baselines.training.sources import FileOptions, file_options, hub_corpus, read_corpus
from dnli_bench import InputError, UsageError
from support import LABELS, write_jsonl


def read(path, columns=(), codes=()):
    return read_corpus(str(path), file_options([str(path)], columns, codes)[str(path)])


@pytest.mark.parametrize(
    ("file", "columns", "codes", "size", "unlabelled", "first"),
    [
        ("snli/snli_1.0_train_0.01.jsonl.gz", [], [], 5498, 4, 0),
        ("snli/train_18k.tsv", ["label=1,premise=3,hypothesis=4"], ["1=n,2=c,3=e"], 18_000, 0, 1),
        ("mnli/train_10k.jsonl", ["premise=document,hypothesis=query"], ["0=n,1=c,2=e"], 10_000, 0, 2),
        ("mnli/dev_mismatched_1k_tokenized.tsv", ["label=1,premise=2,hypothesis=3"], [], 1000, 0, 0),
        ("alphanli/train_7pct.jsonl", [], [], 11_875, 0, 1),
    ],
)
def test_native_samples_load(shared, file, columns, codes, size, unlabelled, first):
    corpus = read(shared / "corpora" / file, columns, codes)
    assert (len(corpus), corpus.facts["unlabelled"], corpus.answers[0]) == (size, unlabelled, first)


def test_integer_labels_need_a_code_even_in_parquet():
    datasets.Dataset.from_dict({"premise": ["a"] * 3, "hypothesis": ["b"] * 3, "label": [0, -1, 2]}).to_parquet("rows")
    with pytest.raises(InputError, match=r"rows:1: .*--label-code"):
        read("rows")
    corpus = read("rows", codes=["0=contradiction,1=n,2=e"])
    assert (corpus.answers, corpus.facts["unlabelled"]) == ([2, 0], 1)


def test_a_stray_quotation_mark_does_not_swallow_rows():
    Path("rows").write_text('sentence1\tsentence2\tgold_label\n"Open\tb\tneutral\nc\td"\t-\ne\t"f" g\tentailment\n')
    assert read("rows").inputs.texts == (('"Open', "b"), ("e", '"f" g'))


def test_alpha_labels_must_match_their_rows():
    write_jsonl("a.jsonl", [{key: row[key] for key in row if key != "label"} for row in tiny.stories(3, 0)])
    Path("a-labels.lst").write_text("1\n2\n")
    with pytest.raises(InputError, match=r"3 .* 2 "):
        read("a.jsonl")


@pytest.mark.parametrize(
    ("code", "answers"), [("1=hyp2,2=hyp1", [1, 0, 0]), ("1=2,2=1", [1, 0, 0]), ("0=e,1=n,2=c", [0, 1, 1])]
)
def test_a_label_code_is_obeyed_for_stories_unless_it_is_that_of_nli(code, answers):
    write_jsonl("a.jsonl", [row | {"label": label} for row, label in zip(tiny.stories(3, 0), (1, 2, 2), strict=True)])
    assert read("a.jsonl", codes=[code]).answers == answers


def test_a_misspelt_label_code_for_stories_is_refused():
    write_jsonl("a.jsonl", [row | {"label": 2} for row in tiny.stories(3, 0)])
    with pytest.raises(InputError, match="hpy1"):
        read("a.jsonl", codes=["1=hyp2,2=hpy1"])


def test_art_in_the_hubs_columns():
    Path("art").mkdir()
    texts = {f"{kind}_{n}": [f"{kind}{n}"] * 2 for kind in ("observation", "hypothesis") for n in (1, 2)}
    datasets.Dataset.from_dict(texts | {"label": [2, 1]}).to_parquet("art/train.parquet")
    corpus = hub_corpus("art:train")
    assert (corpus.answers, corpus.inputs.texts[0]) == (
        [1, 0],
        ("observation1", "observation2", "hypothesis1", "hypothesis2"),
    )


def test_a_flag_may_name_one_file():
    assert file_options(["d/a", "b"], [], ["a:0=n", "0=e"]) == {
        "d/a": FileOptions(code={"0": "n"}),
        "b": FileOptions(code={"0": "e"}),
    }
    with pytest.raises(UsageError, match="--"):
        file_options(["a"], ["typo:label=x"], [])


def test_a_subset_is_drawn_evenly_and_apart_from_the_rest():
    corpora = [read(write_jsonl(f"{size}", tiny.pairs(size, 0))) for size in (50, 5, 40)]
    drawn, rest = draw(corpora, 45)
    assert list(map(len, drawn)) == [20, 5, 20]
    assert sorted(drawn[0].lines + rest[0].lines) == list(range(1, 51))


@pytest.mark.parametrize(
    ("file", "role", "labels", "by_label", "by_votes", "first"),
    [
        ("snli/snli_1.0_test.jsonl.gz", "votes=annotator_labels", LABELS, 9824, 10_000, [0, 0.6, 0.4]),
        ("lingnli/val_round5_base_combined.jsonl", "votes=annotator_labels", LABELS, 2478, 2478, [0, 0, 1]),
        ("vania2020/base_wiki_test.jsonl", "votes=label1+label2+label3+label4+label5", LABELS, 234, 234, [0, 0.2, 0.8]),
        ("lewidi/HS-Brexit_train.json", "probs=soft_label", ("0", "1"), 784, 784, [1, 0]),
    ],
)
def test_a_file_with_both_trains_on_its_label_until_its_votes_are_chosen(
    shared, capsys, file, role, labels, by_label, by_votes, first
):
    path = str(shared / "corpora" / file)
    plain = read_corpus(path, FileOptions(dropped=("x",)), labels)
    assert (len(plain), plain.has_votes, set(plain.targets.flat)) == (by_label, False, {0, 1})
    assert f"--columns {role}" in capsys.readouterr().err
    voted = read_corpus(path, file_options([path], [role], [], ["x"])[path], labels)
    assert (len(voted), voted.has_votes, voted.targets[0].tolist()) == (by_votes, True, first)


@pytest.mark.parametrize(
    ("content", "columns", "codes"),
    [
        ("premise,hypothesis,e,n,c\np,h,2,1,0\nq,h,0,0,2\n", [], []),
        ("premise,hypothesis,rater1,rater2,rater3\np,h,0,0,1\nq,h,2,,2\n", [], ["0=e,1=n,2=c"]),
        ('premise,hypothesis,mine\np,h,"[0, 1, 2]"\nq,h,"[2, 0, 0]"\n', ["counts=mine"], ["0=c,1=n,2=e"]),
        ("id,premise,hypothesis,worker,label\n1,p,h,a,e\n2,q,h,a,c\n1,p,h,b,e\n2,q,h,b,c\n1,p,h,c,n\n", [], []),
        ("premise,hypothesis,x\np,h,e\nq,h,c\np,h,e\np,h,n\n", ["item=premise+hypothesis,vote=x"], []),
    ],
)
def test_training_takes_the_layouts_of_gold(content, columns, codes):
    Path("rows").write_text(content)
    corpus = read("rows", columns, codes).take([1, 0])
    assert (corpus.has_votes, corpus.inputs.texts, corpus.answers) == (True, (("q", "h"), ("p", "h")), [2, 0])
    assert joined([corpus])[1].tolist() == [[0, 0, 1], [2 / 3, 1 / 3, 0]]


def test_a_file_whose_texts_have_other_names_is_refused_until_they_are_stated():
    Path("rows").write_text("id,document,query,label\n1,A dog runs fast.,It moves.,e\n2,A cat naps.,It runs off.,c\n")
    with pytest.raises(InputError, match="--columns"):
        read("rows")
    corpus = read("rows", ["premise=document,hypothesis=query"])
    assert (corpus.inputs.texts[0], corpus.answers) == (("A dog runs fast.", "It moves."), [0, 2])


@pytest.mark.parametrize("answer", ["label\n{}e\n{}c\n{}n", "e,n,c\n{}3,0,0\n{}0,0,3\n{}0,3,0"])
def test_only_the_rows_of_the_wanted_split_are_taken(answer):
    Path("rows").write_text("text,split," + answer.format("a,training,", "b,test,", "c,dev,"))
    assert (read("rows").answers, read_corpus("rows", FileOptions(), part="dev").answers) == ([0], [1])


def test_a_dash_is_a_label_where_the_code_gives_it_a_meaning():
    Path("rows").write_text("text,label\nfine,+\npoor,-\n")
    assert read("rows", codes=["+=e,-=c"]).answers == [0, 2]
