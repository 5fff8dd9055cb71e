"""Public training samples, pinned by hash and downloaded like the gold. Recipes and --train name them by path."""

from dataclasses import dataclass, replace

from dnli_baselines.training.corpus import Corpus
from dnli_baselines.training.sources import FileOptions, read_corpus
from dnli_bench.errors import UsageError
from dnli_bench.records.decoding import PathLike
from dnli_bench.records.fields import parse_pairs
from dnli_bench.tasks.downloads import GITHUB, DataFile, obtain_path

_VOTES = ":votes"

_SNLI = "SNLI (Bowman et al. 2015), CC BY-SA 4.0."
_MNLI = "MNLI (Williams et al. 2018), under the OANC's and Creative Commons licences."
_ALPHA = "αNLI (Bhagavatula et al. 2020); no licence is stated."
_LING = "LingNLI (Parrish et al. 2021); no licence is stated."
_UNLI = "UNLI (Chen et al. 2020); no licence is stated, and the text is SNLI's, CC BY-SA 4.0."
_WIKI = "Vania et al. (2020); the text is Wikipedia's, CC BY-SA 3.0."

_SNLI_FOLDER = "uclnlp/inferbeddings/979314241def/data/snli"
_ALPHA_TRAIN = "isi-nlp/ai2/09956e83feeb/task_data/alphanli-train-dev/increment_training/7"
_ALPHA_TEST = "Heidelberg-NLP/HYPEVENTS/a6ac31bbdcb6/data/anli"
_LING_FOLDER = "Alicia-Parrish/ling_in_loop/9def304e1916/NLI_data"


@dataclass(frozen=True)
class Sample:
    """A built-in training sample: its file, any file of its labels, and how to read them.

    `columns` and `code` are what --columns and --label-code would say. `votes` names the field of people's votes.
    """

    file: DataFile
    labels_file: DataFile | None = None
    columns: str = ""
    code: str = ""
    votes: str = ""


def _file(path: str, sha256: str, size: int, folder: str, licence: str, remote_name: str = "") -> DataFile:
    """Describe a sample's file, which is downloaded from a repository's `folder` and kept under corpora/`path`."""
    return DataFile(f"corpora/{path}", sha256, size, (f"{GITHUB}/{folder}/",), licence, remote_name)


_ALL = (
    Sample(
        _file(
            "snli/snli_1.0_train_0.01.jsonl.gz",
            "434c14d5aca2241a7767d3e0b8c0098846656b9b91094bed71aab7304bb1e175",
            866802,
            f"{_SNLI_FOLDER}/fractions",
            _SNLI,
        )
    ),
    Sample(
        _file(
            "snli/snli_1.0_test.jsonl.gz",
            "ef5f0721f18e6aafd80f0d67aa2ef9784277aa08ba6a582c03fc381367282ac5",
            1005357,
            _SNLI_FOLDER,
            _SNLI,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "mnli/train_10k.jsonl",
            "0b13bc0391204d7cfc38e516dc65c674ba6639df3139461c4197b05485941540",
            2324695,
            "successar/instance_attributions_NLP/ba463a9dbaa6/Datasets/MNLI",
            _MNLI,
            "train.jsonl",
        ),
        columns="premise=document,hypothesis=query",
        code="0=n,1=c,2=e",
    ),
    Sample(
        _file(
            "mnli/dev_mismatched_1k_tokenized.tsv",
            "f418302efa473eb78a7794c0838a042358c545dc97a3c15d54339ccaae61fdae",
            199827,
            "jind11/TextFooler/d47e72407a99/data",
            _MNLI,
            "mnli_mismatched",
        ),
        columns="label=1,premise=2,hypothesis=3",
    ),
    Sample(
        _file(
            "alphanli/train_7pct.jsonl",
            "369b0ed2730fa7a2811f58904fb4b7d1be2dbe3057bd50ff88ff20d73c26341a",
            3308639,
            _ALPHA_TRAIN,
            _ALPHA,
            "train.jsonl",
        ),
        _file(
            "alphanli/train_7pct-labels.lst",
            "5c7d0953aec99950ad8f7f656a6422bed770ba171e44975c688fb29ab4ade247",
            23750,
            _ALPHA_TRAIN,
            _ALPHA,
            "train-labels.lst",
        ),
    ),
    Sample(
        _file(
            "alphanli/test.jsonl",
            "93bd86eb8961583b2181ac0834cd9bd26da3fd822f043a4d5bc7bda61a08834f",
            864812,
            _ALPHA_TEST,
            _ALPHA,
        ),
        _file(
            "alphanli/test-labels.lst",
            "f4ffa9df8f82f0e617d9c225dfe0f861889d1a4a9099ea3742633b1ca83899d6",
            6118,
            _ALPHA_TEST,
            _ALPHA,
        ),
    ),
    Sample(
        _file(
            "lingnli/val_round5_base_combined.jsonl",
            "e8bc0d73466d008ea4e3b8717c7e7fc651c5e3ecac6dc9d3ddc4ce7a7c20c6f3",
            1069985,
            f"{_LING_FOLDER}/1_Baseline_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "lingnli/val_round5_LotS_combined.jsonl",
            "2ecd9b261abedb436c9919315185e7f2771622b71263a5d6a7fd28cbf13a1e05",
            1347357,
            f"{_LING_FOLDER}/2_Ling_on_side_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "lingnli/val_round5_LitL_combined.jsonl",
            "a342e4a66686ee9e48e782469fc6a55842d0ac4853ffe15182975ccbd260a9c3",
            1335265,
            f"{_LING_FOLDER}/3_Ling_in_loop_protocol",
            _LING,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "vania2020/base_wiki_train.jsonl",
            "83de83170fc1b05af72db18bee800abf0b3d1e9fe21788a1064ad78d69c24e07",
            827340,
            "nyu-mll/semi-automatic-nli/853c48013314/data/base_wiki",
            _WIKI,
            "train.jsonl",
        )
    ),
    Sample(
        _file(
            "mnli/dev_mismatched_sampled-1.jsonl",
            "3fb3ff7fb6834d17b63c0acf24b98f7b5f1cd7016db1063f3ce07c843559528b",
            3363950,
            "Yubelo3/NLI-HallucinationDetection/88290f4fbe3c048c7f4de97465b63d4d1eff7e96/data",
            _MNLI,
        ),
        votes="annotator_labels",
    ),
    Sample(
        _file(
            "unli/test.csv",
            "9b6e0b011afa6ad41bf04be70de57754e1d45afcaefbdaf2759c5ef977e04e79",
            420339,
            "mariomeissner/AmbiNLI/23b96cba33f6ffbb6f01fda94c5228da94f923a3/data/unli",
            _UNLI,
        ),
        columns="premise=pre,hypothesis=hyp,score=unli",
    ),
)
SAMPLES = {sample.file.path: sample for sample in _ALL}


def is_sample(name: str) -> bool:
    """Say whether a name is a built-in sample's, with or without `:votes`."""
    return name.removesuffix(_VOTES) in SAMPLES


def read_sample(name: str, data_dir: PathLike | None, stated: FileOptions | None = None) -> Corpus:
    """Download and read a built-in sample. Any options that the user has `stated` win over the sample's own.

    A name that ends in `:votes` is read with people's votes in place of its one label.
    """
    sample = SAMPLES[name.removesuffix(_VOTES)]
    columns = parse_pairs("--columns", sample.columns) if sample.columns else {}
    code = parse_pairs("--label-code", sample.code) if sample.code else {}
    if name.endswith(_VOTES):
        if not sample.votes:
            raise UsageError(f"{sample.file.path} has one label an item. Leave out {_VOTES}.")
        columns["votes"] = sample.votes
    path = obtain_path(sample.file, data_dir)
    if sample.labels_file and obtain_path(sample.labels_file, data_dir).parent != path.parent:
        raise UsageError(f"{path}: its labels, {sample.labels_file.path}, must lie beside it. Copy them there.")
    stated = stated or FileOptions()
    return read_corpus(str(path), replace(stated, columns=columns | dict(stated.columns), code=stated.code or code))
