"""The words that an audit uses, explained for the terminal and the page."""

INTRO = (
    "A few people, the annotators or writers, often write most of a data set. Annotator bias means that a model can "
    "learn their habits in place of the task. This audit trains models on the data to look for it."
)

TERMS = {
    "Rank": "A writer's place by number of examples. Rank 1 wrote the most.",
    "Points": "Percentage points of accuracy: from 60% to 63% is 3 points.",
    "Held out, or unseen": "A writer whose examples are tested on, but left out of training. A single-annotator split "
    "holds out one writer, and a multi-annotator split several.",
    "F1": "How well one writer's examples are picked out from the rest, from 0 (never) to 1 (perfectly).",
    "Shuffled": "The same test with the writers' names handed out at random, which shows what luck alone gives.",
    "Clear": "Unlikely to be luck, even among all of the audit's tests. A 95% interval is the range of luck for one "
    "test alone, and ± is the standard deviation (sd) over repeats.",
}
