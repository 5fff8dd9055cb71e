"""What the board says, on the page and in the Markdown alike."""

from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN

TITLE = "dnli-bench leaderboard"
INTRO = (
    "People disagree about whether one sentence follows from another. "
    "The task, from the 2022 paper “Distributed NLI”, is to predict how their votes split."
)
EXAMPLE = {
    "premise": "A man runs along the platform",
    "hypothesis": "He is late for his train",
    "answers": ["yes", "maybe", "no"],
    "shares": {"People": [42, 55, 3], "A model": [8, 91, 1]},
}

TASKS = {
    OVERALL: "The mean JSD of the three ChaosNLI tasks, whose items have 100 votes each.",
    "chaosnli-s": "Sentence pairs about photographs (SNLI), with 100 votes each.",
    "chaosnli-m": "Sentence pairs from speech, fiction, letters and more (MNLI), with 100 votes each.",
    "chaosnli-alpha": "Which of two middles fits a story's start and end (αNLI), with 100 votes each.",
    "pk2019": "Sentence pairs from other collections, with 15 to 45 votes each and no dev split.",
    "unli": "SNLI pairs, each with the probability that people gave the second sentence. Scored by correlation.",
}
TRACKS = {
    NO_SOFT_LABELS: "Systems may use ordinary training data, with one label an item, and no votes.",
    DEV_SOFT_LABELS: "Systems may use ordinary training data, and the votes on each task's 100 dev items.",
    EXTRA_SOFT_LABELS: "Systems may use the dev votes, and votes on other items that share no premise or story with "
    "ChaosNLI.",
    OPEN: "Systems may use anything, even test votes, so they are not ranked.",
}

MARKS = {
    "≈": "not clearly behind the best",
    "↻ checkable": "anyone can rerun its saved predictor",
    "⚠ flagged": "too good to be true, so not ranked",
}

SUBMIT = [
    (
        "Fork and clone the repository, install it, and export the texts.",
        "pip install .\ndnli-bench tasks export all -o data/inputs.jsonl",
    ),
    (
        "Run your system on the texts of any task, and write a line an item to runs/run.jsonl.",
        '{"uid": "…", "probs": {"entailment": 0.42, "neutral": 0.55, "contradiction": 0.03}}',
    ),
    (
        "Write the entry and the board, commit both, and open a pull request.",
        "dnli-bench submit runs/run.jsonl --name my-model --track no-soft-labels\ndnli-bench leaderboard",
    ),
]

CITE = (
    "Cite the paper that defined the task and the data that you used, and quote the signature line that "
    "dnli-bench prints with your scores. PK2019 is by Pavlick and Kwiatkowski (2019), and UNLI by Chen et al. (2020)."
)
BIBTEX = """@inproceedings{zhou-etal-2022-distributed,
  title = {Distributed {NLI}: Learning to Predict Human Opinion Distributions for Language Reasoning},
  author = {Zhou, Xiang and Nie, Yixin and Bansal, Mohit},
  booktitle = {Findings of the Association for Computational Linguistics: ACL 2022},
  year = {2022},
  doi = {10.18653/v1/2022.findings-acl.79}
}
@inproceedings{nie-etal-2020-learn,
  title = {What Can We Learn from Collective Human Opinions on Natural Language Inference Data?},
  author = {Nie, Yixin and Zhou, Xiang and Bansal, Mohit},
  booktitle = {Proceedings of EMNLP},
  year = {2020},
  doi = {10.18653/v1/2020.emnlp-main.734}
}"""
PAPER = "https://aclanthology.org/2022.findings-acl.79/"

NOTES = {
    "Metrics": "JSD is the Jensen-Shannon distance between the predicted split and the votes, averaged over items: 0 "
    "is a perfect match. KL punishes misplaced confidence more. Accuracy is against the majority vote. Every entry's "
    "figures are recomputed from its committed predictions, on the test splits.",
    "Uncertainty": "Brackets are 95% bootstrap intervals over items, and ± is the standard deviation over runs. ≈ "
    "marks an entry that a test over items and runs cannot tell from the best of its table (5%, with Holm's "
    "correction). For an entry with one run, the test cannot see how much another seed would differ.",
    "Reference rows": "Human is the estimate of the paper's authors. The paper's best is, of its RoBERTa-large methods "
    "that the track allows, the best on the main metric; it is copied, not rescored. Chance predicts an even split. "
    "None of them is ranked.",
    "Trust": "The gold labels are public. Scores that are too good to be true are flagged, but a blend of gold and "
    "model passes every statistical check. A checkable entry has a saved predictor, which dnli-bench verify reruns on "
    "random test items. That shows that the model gives these predictions, not what it was trained on: for that, and "
    "for all other entries, the board rests on the authors' word.",
}
PUBLISHED_NOTE = (
    "From Zhou, Nie and Bansal (2022), with RoBERTa-large: JSD / KL / accuracy, and for UNLI Pearson / Spearman."
)
