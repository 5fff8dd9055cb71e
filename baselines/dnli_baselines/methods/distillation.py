"""Distillation: a re-calibrated teacher relabels the training set, and a new student learns those labels alone.

The student minimises -Σ teacher · ln student. It never sees the training set's own labels.
"""

from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.methods.recalibration import recalibrated
from dnli_baselines.methods.stacked import stacked
from dnli_baselines.models.model import Model
from dnli_baselines.models.wrappers import Distilled
from dnli_baselines.options import FITTING, MODELS, Options


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    """A language model can only teach, so it is a teacher also where --model names it."""
    if named := list(dict.fromkeys([*options.teacher, *options.language_models])):
        teachers = trainer.as_they_are(named)
    elif trainer.has_head():
        teachers = trainer.as_they_are(options.model or [trainer.recipe.model])
    else:
        teachers = [trainer.fine_tuned(options.seed)]
    teacher = (stacked if len(teachers) > 1 else recalibrated)(teachers, dev.alone(), options.objective)
    return Distilled([trainer.fine_tuned(options.seed + 1, teacher), teacher])


METHOD = Method(
    fit, MODELS | FITTING | {"teacher"}, uses_votes=lambda options: True, always_trains=lambda options: True
)
