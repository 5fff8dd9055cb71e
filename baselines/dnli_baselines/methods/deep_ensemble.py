"""Deep ensemble: q = mean over k models of softmax(z_k). The models are fine-tunings that differ in seed."""

from dnli_baselines.methods.dev import Dev
from dnli_baselines.methods.method import Method, Trainer
from dnli_baselines.models.model import Model
from dnli_baselines.models.wrappers import Ensemble
from dnli_baselines.options import MODELS, Options
from dnli_bench.errors import UsageError


def _trains_its_members(options: Options) -> bool:
    return not options.saved and len(options.model) < 2 and not options.language_models


def fit(options: Options, dev: Dev, trainer: Trainer) -> Model:
    if _trains_its_members(options):
        size = options.seeds or trainer.recipe.members
        members = [trainer.fine_tuned(options.seed + offset) for offset in range(size)] if size > 1 else []
    else:
        members = trainer.members(options.seed)
    if len(members) < 2:
        raise UsageError(
            f"{dev.task}: an ensemble needs two members or more: repeat --from or --model, or raise --seeds."
        )
    return Ensemble(members, must_differ=True)


METHOD = Method(fit, MODELS | {"saved", "seeds"}, always_trains=_trains_its_members)
