"""The texts of a task's items, which a method may see. They hold no uid, no vote and no old label."""

from dataclasses import dataclass

PAIR = ("premise", "hypothesis")
ABDUCTIVE = ("obs1", "obs2", "hyp1", "hyp2")
SINGLE = ("text",)

TEXT_NAMES = {
    "premise": ("premise", "sentence1", "sentence_1", "text1", "text_a"),
    "hypothesis": ("hypothesis", "sentence2", "sentence_2", "text2", "text_b"),
    "obs1": ("obs1", "observation_1"),
    "obs2": ("obs2", "observation_2"),
    "hyp1": ("hyp1", "hypothesis_1"),
    "hyp2": ("hyp2", "hypothesis_2"),
    "text": ("text", "sentence"),
}
"""The usual column names for each text, the likeliest first."""

HOW_TO_NAME_TEXTS = (
    "Beside --gold, here or in `tasks new`, name the fields that hold them: --gold-columns "
    "premise=FIELD,hypothesis=FIELD, or text=FIELD."
)


@dataclass(frozen=True)
class Inputs:
    """The labels and texts of some items. `texts` has one tuple an item, with one text for each of `fields`."""

    labels: tuple[str, ...]
    fields: tuple[str, ...]
    texts: tuple[tuple[str, ...], ...]

    def __len__(self) -> int:
        return len(self.texts)
