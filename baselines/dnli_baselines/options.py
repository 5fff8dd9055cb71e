"""What the user asked a baseline to do."""

from dataclasses import dataclass, field, fields

from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.language.settings import PREFIX, Asking, Serving, check_endpoint
from dnli_bench.errors import UsageError
from dnli_bench.predictions.options import ReadOptions

LABELLED_FILES = frozenset({"columns", "label_code", "allow_leak"})
TRAINING = frozenset({"train", "select", "save_model", *LABELLED_FILES})
PROMPTING = frozenset({"endpoint", "readout", "orders", "prompt", "samples", "max_tokens", "concurrency"})
MODELS = frozenset({"model", "recipe", "seed", "dry_run", *TRAINING, *PROMPTING})
FITTING = frozenset({"objective", "dev_size", "hard_labels", "calibrate_on", "oracle", "shared_fit"})

Refusals = dict[str, frozenset[str] | set[str]]
"""For each circumstance that holds, such as "with --oracle", the options that would then have no effect."""


@dataclass(frozen=True)
class Options:
    """Each field from `split` on is the flag of that name; `saved` is --from."""

    method: str
    engine: EngineSettings = field(default_factory=EngineSettings)
    reading: ReadOptions = field(default_factory=ReadOptions)
    split: str = "test"
    drop_vote: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    saved: tuple[str, ...] = ()
    teacher: tuple[str, ...] = ()
    recipe: str = "cpu"
    seed: int = 0
    seeds: int | None = None
    passes: int | None = None
    dropout: float | None = None
    tune_rate: bool = False
    objective: str | None = None
    dev_size: int | None = None
    hard_labels: bool = False
    calibrate_on: str | None = None
    shared_fit: bool = False
    oracle: bool = False
    fit_on: tuple[str, ...] = ()
    train: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    label_code: tuple[str, ...] = ()
    allow_leak: bool = False
    save_model: str | None = None
    save: str | None = None
    dry_run: bool = False
    endpoint: str | None = None
    readout: str = "logprobs"
    orders: int | None = None
    prompt: tuple[str, ...] = ()
    samples: int | None = None
    max_tokens: int | None = None
    concurrency: int | None = None
    invalid: str | None = None
    smooth: float | None = None

    @property
    def language_models(self) -> list[str]:
        return [name for name in (*self.model, *self.teacher) if name.startswith(PREFIX)]

    @property
    def asking(self) -> Asking:
        samples = self.samples or Asking.samples
        return Asking(self.readout, self.orders, samples, self.max_tokens, self.invalid, self.smooth or 0.0, self.seed)

    @property
    def serving(self) -> Serving:
        return Serving(self.endpoint, self.concurrency or Serving.concurrency)

    def _refusals(self) -> Refusals:
        prompted, local = bool(self.language_models), not self.endpoint
        holding: dict[str, tuple[bool, set[str] | frozenset[str]]] = {
            "with --from": (bool(self.saved), {*MODELS, "seeds", "passes", "dropout"}),
            "with --from, whose predictions cannot answer for new texts": (bool(self.saved), {"save", "fit_on"}),
            "with --fit-on": (bool(self.fit_on), FITTING - {"dev_size"}),
            "with --oracle": (self.oracle, {"dev_size", "calibrate_on"}),
            "with --split dev": (self.split == "dev", {"oracle"}),
            f"without --model {PREFIX}NAME": (not prompted, PROMPTING),
            f"without --from or --model {PREFIX}NAME": (not prompted and not self.saved, {"invalid", "smooth"}),
            "without --endpoint": (local, {"concurrency"}),
            "without --readout sample": (self.readout != "sample", {"samples"}),
            "with --readout logprobs, which has no counts": (prompted and self.readout == "logprobs", {"smooth"}),
            "with a local model's log-probabilities": (local and self.readout == "logprobs", {"max_tokens"}),
        }
        return {when: options for when, (holds, options) in holding.items() if holds}

    def check(self, allowed: frozenset[str], refusals: Refusals) -> None:
        """An option that would have no effect is refused, not ignored. The arguments are the method's own rules."""
        given = {option.name for option in fields(self)[5:] if getattr(self, option.name) != option.default}
        never = given - allowed - {"save", "invalid", "smooth"}
        for when, options in [(f"with {self.method}", never), *self._refusals().items(), *refusals.items()]:
            if refused := given & options:
                flags = ", ".join(sorted("--from" if o == "saved" else f"--{o.replace('_', '-')}" for o in refused))
                raise UsageError(f"{flags} cannot be used {when}.")
        if self.reading != ReadOptions() and not self.saved:
            raise UsageError("--label-order, --system and --allow-partial describe the files of --from.")
        ReadOptions(invalid=self.invalid, smooth=self.smooth or 0.0)  # checks their values
        if self.dropout is not None and not 0 < self.dropout < 1:
            raise UsageError("--dropout must lie between 0 and 1, such as 0.1.")
        if self.endpoint is not None:
            check_endpoint(self.endpoint)
