"""What the user asked a baseline to do. An option that would have no effect is refused, not ignored."""

from dataclasses import dataclass, field, fields

from dnli_baselines.engine.settings import EngineSettings
from dnli_bench.errors import UsageError
from dnli_bench.predictions.reading import Reading
from dnli_bench.text import quoted

_TRAINING = {"train", "select", "columns", "label_code", "allow_leak", "save_model", "dry_run"}
_MODEL = {"model", "recipe", "seed", *_TRAINING}
_FITTING = {"objective", "dev_size", "hard_labels", "calibrate_on", "oracle", "shared_fit"}
OPTIONS = {
    "chance": set(),
    "softmax": {*_MODEL, "seeds"},
    "mc_dropout": {*_MODEL, *_FITTING, "passes", "dropout", "tune_rate"},
    "deep_ensemble": {*_MODEL, "saved", "seeds"},
    "recalibration": {*_MODEL, *_FITTING, "saved"},
    "distillation": {*_MODEL, *_FITTING, "teacher"},
    "stacked": {*_MODEL, *_FITTING, "saved", "passes", "dropout"},
}


@dataclass(frozen=True)
class Request:
    """Each field but the first three is the flag of that name; `saved` is --from."""

    method: str
    engine: EngineSettings = field(default_factory=EngineSettings)
    reading: Reading = field(default_factory=Reading)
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
    train: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    label_code: tuple[str, ...] = ()
    allow_leak: bool = False
    save_model: str | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.method not in OPTIONS:
            raise UsageError(f"There is no method {quoted(self.method)}. Choose from {', '.join(OPTIONS)}.")
        given = {option.name for option in fields(self)[3:] if getattr(self, option.name) != option.default}
        refused = {
            f"with {self.method}": given - OPTIONS[self.method],
            "with --from": given & {*_MODEL, "seeds", "passes", "dropout"} if self.saved else set(),
            "without --tune-rate": given & _FITTING if self.method == "mc_dropout" and not self.tune_rate else set(),
            "with --tune-rate": given & {"dropout", "shared_fit"} if self.tune_rate else set(),
            "with --oracle": given & {"dev_size", "calibrate_on"} if self.oracle else set(),
            "without --passes": given & {"dropout"} if self.method == "stacked" and not self.passes else set(),
        }
        for when, options in refused.items():
            if options:
                flags = ", ".join(sorted("--from" if o == "saved" else f"--{o.replace('_', '-')}" for o in options))
                raise UsageError(f"{flags} cannot be used {when}.")
        if self.reading != Reading() and not self.saved:
            raise UsageError("--label-order, --system and --allow-partial describe the files of --from.")
        if self.dropout is not None and not 0 < self.dropout < 1:
            raise UsageError("--dropout must lie between 0 and 1, such as 0.1.")
