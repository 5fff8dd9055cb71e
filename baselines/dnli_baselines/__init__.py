"""The reference methods, which turn any model into a predictor of how people's votes split.

A method, such as `Recalibration`, is built on members: checkpoints, language models, functions or other predictors.
Its `fit` returns a `Predictor`, and that predictor's `run` returns a `Run`, which `dnli_bench` scores.
The names in `__all__` are the public API, and importing them needs no torch.

>>> import dnli_bench
>>> from dnli_baselines import Recalibration, from_function
>>> def my_model(pairs):
...     return [[0.0, 0.0, 4.0] if "not" in hypothesis else [3.0, 2.0, 0.0] for _, hypothesis in pairs]
>>> mine = from_function(my_model, labels=["entailment", "neutral", "contradiction"], returns="logits")
>>> run = Recalibration(mine).fit("demo").run()
>>> dnli_bench.score(run).tasks["demo"].n
40
"""

from dnli_baselines.from_votes import Trained as Trained
from dnli_baselines.from_votes import train as train
from dnli_baselines.methods.distillation import Distillation as Distillation
from dnli_baselines.methods.llm import LanguageModel as LanguageModel
from dnli_baselines.methods.mc_dropout import MCDropout as MCDropout
from dnli_baselines.methods.prior import Prior as Prior
from dnli_baselines.methods.recalibration import Recalibration as Recalibration
from dnli_baselines.methods.stacked import Stacked as Stacked
from dnli_baselines.methods.unfitted import Chance as Chance
from dnli_baselines.methods.unfitted import DeepEnsemble as DeepEnsemble
from dnli_baselines.methods.unfitted import Softmax as Softmax
from dnli_baselines.models.function import from_function as from_function
from dnli_baselines.predictor import Predictor as Predictor
from dnli_baselines.predictor import Run as Run
from dnli_baselines.predictor import load as load
from dnli_baselines.settings import EngineSettings as EngineSettings
from dnli_baselines.settings import Fitting as Fitting
from dnli_baselines.settings import Training as Training

# Each name imported above is public, and the command line offers each method among them.
__all__ = sorted(name for name, value in globals().items() if callable(value))
