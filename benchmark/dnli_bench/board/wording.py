"""What the board says, on the page and in the Markdown alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dnli_bench.board.rescoring import OVERALL
from dnli_bench.board.tracks import ALL, DEV_SOFT_LABELS, EXTRA_SOFT_LABELS, NO_SOFT_LABELS, OPEN


@dataclass(frozen=True)
class Wording:
    """The texts that differ between the benchmark's board and a board of a lab's own tasks.

    `submit` has the steps to enter the board, each as a sentence and its code.
    """

    title: str
    intro: str
    tasks: Mapping[str, str]
    tracks: Mapping[str, str]
    labels_seen: str
    to_run: str
    submit: Sequence[tuple[str, str]]
    cite: str
    bibtex: str
    notes: Mapping[str, str]
    guide_with_no_link: str = "dnli-bench's manual, in `docs/submitting.md`, has all the rules."
    example: Mapping[str, Any] | None = None
    paper: str | None = None


_TITLE = "dnli-bench leaderboard"
_INTRO = (
    "People disagree about whether one sentence follows from another. "
    "The task, from the 2022 paper “Distributed NLI”, is to predict how their votes split."
)
_EXAMPLE = {
    "premise": "A man runs along the platform",
    "hypothesis": "He is late for his train",
    "answers": ["yes", "maybe", "no"],
    "shares": {"People": [42, 55, 3], "A model": [8, 91, 1]},
}

_TASKS = {
    OVERALL: "The mean JSD of the three ChaosNLI tasks, whose items have 100 votes each.",
    "chaosnli-s": "Sentence pairs about photographs (SNLI), with 100 votes each.",
    "chaosnli-m": "Sentence pairs from speech, fiction, letters and more (MNLI), with 100 votes each.",
    "chaosnli-alpha": "Which of two middles fits a story's start and end (αNLI), with 100 votes each.",
    "pk2019": "Sentence pairs from other collections, with 15 to 45 votes each and no dev split.",
    "unli": "SNLI pairs, each with the probability that people gave the second sentence. Scored by correlation.",
}
_TRACKS = {
    ALL: "A track says which of people's votes a system could learn from: none, dev votes, or others too.",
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

_TO_RUN = 'Run these in a clone of the repository, after `pip install ".[baselines]"`.'

_SUBMIT = [
    (
        "Fork and clone the repository. In the clone, install it with Python 3.11 or later, and export a task's texts.",
        """python3 -m venv .venv
. .venv/bin/activate
pip install .
mkdir -p runs
dnli-bench tasks export chaosnli-m -o data/inputs.jsonl""",
    ),
    (
        "Write a line for each item to `runs/run.jsonl`. Put your model in place of this toy, which counts words.",
        """python - <<'END'
import json

def my_model(premise, hypothesis):
    words = set(hypothesis.split())
    seen = len(words & set(premise.split())) / len(words)
    yes = 0.2 + 0.4 * seen
    return {"entailment": yes, "neutral": 0.8 - yes, "contradiction": 0.2}

with open("data/inputs.jsonl", encoding="utf-8") as items, open("runs/run.jsonl", "w") as out:
    for item in map(json.loads, items):
        probs = my_model(item["premise"], item["hypothesis"])
        print(json.dumps({"uid": item["uid"], "probs": probs}), file=out)
END""",
    ),
    (
        "Write the entry under your own name and track, rebuild the board, and commit both. Then push, and open a "
        "pull request.",
        """dnli-bench submit runs/run.jsonl --name my-model --track no-soft-labels \\
  --author "Your Name" --title "Word overlap" --description "How it works."
dnli-bench leaderboard
git switch -c my-model
git add submissions/my-model leaderboard
git commit -m 'Enter my-model'""",
    ),
]
RULES = (
    "A run must cover every test item of its tasks, and be no copy of another entry's. Give one file for each seed. "
    "With `--predictor`, anyone can run and check your entry."
)
GUIDE = "has all the rules."
_GUIDE_WITH_NO_LINK = f"The guide, `docs/submitting.md` in the repository, {GUIDE}"

_CITE = (
    "Cite the paper that defined the task, Zhou et al. (2022), and the data that you used. ChaosNLI's votes are by Nie "
    "et al. (2020), on texts from SNLI (Bowman et al., 2015), MNLI (Williams et al., 2018) and αNLI (Bhagavatula et "
    "al., 2020). PK2019 is by Pavlick and Kwiatkowski (2019), and UNLI, on SNLI's texts, by Chen et al. (2020). Quote "
    "the signature line that dnli-bench prints with your scores."
)
_BIBTEX = Path(__file__).with_name("citations.bib").read_text(encoding="utf-8").strip()
_PAPER = "https://aclanthology.org/2022.findings-acl.79/"

PARAMETERS = (
    "These are the millions (M) of weights that one item passes through, with every member of an ensemble and every "
    "pass counted, as the entry states them. Unlike time, they compare across machines."
)
_NOTES = {
    "Metrics": "JSD is the Jensen-Shannon distance between the predicted split and the votes, averaged over items: 0 "
    "is a perfect match. KL punishes misplaced confidence more. Accuracy is against the majority vote. Every entry's "
    "figures are recomputed from its committed predictions, on the test splits.",
    "Uncertainty": "Brackets are 95% bootstrap intervals over items, and ± is the standard deviation over runs. ≈ "
    "marks an entry that a test over items and runs cannot tell from the best of its table (5%, with Holm's "
    "correction). For an entry with one run, the test cannot see how much another seed would differ.",
    "Reference rows": "Human is the estimate of the paper's authors. The paper's best is, of its RoBERTa-large methods "
    "that the track allows, the best on the metric that the table is sorted by; it is copied, not rescored. "
    "Chance predicts an even split. "
    "Human and the paper are not ranked.",
    "Parameters": f"{PARAMETERS} Overall shows the largest of the three tasks.",
    "Variants": "Of the same authors' entries that are one family or have the same figures, a table shows the best at "
    "first. The others keep their ranks, which is why some ranks seem to be missing.",
    "Slices": "An entry's details part each task's items by their majority label, and by agreement: the top label has "
    "under 60% of the votes (low), under 80% (medium), or more (high). A rank there is among all ranked tracks, and "
    "is no test.",
    "Trust": "The gold labels are public. Scores that are too good to be true are flagged, but a blend of gold and "
    "model passes every statistical check. A checkable entry has a saved predictor, which dnli-bench verify reruns on "
    "random test items. That shows that the model gives these predictions, not what it was trained on: for that, and "
    "for all other entries, the board rests on the authors' word.",
}
PUBLISHED_NOTE = (
    "From Zhou, Nie and Bansal (2022), with RoBERTa-large: JSD / KL / accuracy, and for UNLI Pearson / Spearman."
)

BENCHMARK_WORDING = Wording(
    title=_TITLE,
    intro=_INTRO,
    tasks=_TASKS,
    tracks=_TRACKS,
    labels_seen="ChaosNLI labels seen",
    to_run=_TO_RUN,
    submit=_SUBMIT,
    cite=_CITE,
    bibtex=_BIBTEX,
    notes=_NOTES,
    guide_with_no_link=_GUIDE_WITH_NO_LINK,
    example=_EXAMPLE,
    paper=_PAPER,
)
