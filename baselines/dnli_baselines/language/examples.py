"""The answered examples that a prompt shows before its item."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dnli_baselines.caches import key_of
from dnli_baselines.item_keys import item_key
from dnli_bench.board.tracks import NO_SOFT_LABELS


@dataclass(frozen=True)
class Example:
    """One answered example: an item's texts, its majority label and its shares of the votes.

    `origin` says where the example is found, and holds no text. `by_reference` names the fields that can be read again
    from there, and that a predictor therefore leaves out.
    """

    texts: tuple[str, ...]
    label: int
    shares: tuple[float, ...]
    origin: Mapping[str, Any] = field(hash=False)
    by_reference: tuple[str, ...] = ()

    @cached_property
    def key(self) -> tuple[str, ...]:
        """The key by which the example counts as the same as an item."""
        return item_key(self.texts)

    def spec(self) -> dict[str, Any]:
        """Return what a predictor stores of the example."""
        own = {"texts": list(self.texts), "label": self.label, "shares": list(self.shares)}
        return {**self.origin, **{name: value for name, value in own.items() if name not in self.by_reference}}


@dataclass(frozen=True)
class Examples:
    """The examples for one task's prompts. Each prompt shows `shots` of those `drawn`.

    One spare is drawn, which stands in where an item would meet itself. `pasted` holds the uids of the dev items that
    the prompt's own text quotes, and `track` allows for those too. `file` describes the file that they were drawn from,
    if any.
    """

    shots: int = 0
    drawn: tuple[Example, ...] = ()
    track: str = NO_SOFT_LABELS
    pasted: tuple[str, ...] = ()
    file: Mapping[str, Any] | None = field(default=None, hash=False)

    def shown_with(self, texts: tuple[str, ...]) -> list[Example]:
        """Return the examples for the item with these texts, which is never among them."""
        key = item_key(texts)
        return [example for example in self.drawn if example.key != key][: self.shots]

    @property
    def digest(self) -> str:
        """A hash of all that the examples show, by which a predictor knows that it has found them again."""
        shown = [(each.texts, each.label, [f"{share:.0%}" for share in each.shares]) for each in self.drawn]
        return key_of(shown)

    def spec(self) -> dict[str, Any]:
        """Return what a predictor stores of the examples."""
        if not self.shots:
            return {}
        return {"examples": {"shots": self.shots, "sha256": self.digest, "drawn": [e.spec() for e in self.drawn]}}

    def facts(self) -> dict[str, Any]:
        """Return what a meta file records of the examples, which is none of their text."""
        facts: dict[str, Any] = {}
        if self.shots:
            facts["examples"] = {"shots": self.shots, "drawn": [dict(example.origin) for example in self.drawn]}
        if self.file:
            facts["examples"]["file"] = dict(self.file)
        if self.pasted:
            facts["dev_items_in_prompt"] = list(self.pasted)
        return facts
