"""Distillation: a re-calibrated teacher relabels the training set, and a new student learns those labels alone.

The student minimises -Σ teacher · ln student. It never sees the training set's own labels.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.methods.members import NETWORK, Members, NetworkMethod, Objective
from dnli_baselines.methods.recalibration import recalibrate_members
from dnli_baselines.methods.stacked import stack_members
from dnli_baselines.models.model import FirstMember, Model
from dnli_baselines.settings import Fitting, Flag, as_tuple

_TEACHER = "Any member, also `llm:NAME`. Several are stacked. Default: --model."


@dataclass(frozen=True)
class Distillation(NetworkMethod):
    """Train a student on the labels that a re-calibrated teacher gives to the training set.

    Args:
        model: The checkpoint that the student starts from. The default is the recipe's. Any further member that cannot
            be trained joins the teachers.
        teacher: The model that labels the training set, or several to stack. The default is `model`, which is
            fine-tuned first if it has no head for the task's labels.
        objective: What the teacher's fit minimises. The default is that of `Recalibration` for one teacher, and that of
            `Stacked` for several.
        fitting: Which votes the teacher is fitted on. See `Fitting`.
        seed: The run's seed. The teacher is fine-tuned with twice this seed, and the student with the next.
        training: The training set, and how the student is trained on it. See `Training`.
        engine: How networks are run. See `EngineSettings`.

    >>> from dnli_baselines import Training
    >>> method = Distillation(teacher="large", training=Training(train="pairs.csv"))
    >>> student = method.fit("chaosnli-m")  # doctest: +SKIP
    """

    name = "distillation"

    model: Annotated[Members, NETWORK] = None
    _: KW_ONLY
    teacher: Annotated[Members, Flag(list, _TEACHER, metavar="MEMBER")] = None
    objective: Objective = None
    fitting: Fitting = Fitting()

    def _always_trains(self) -> bool:
        return True

    def _own_seeds(self) -> int:
        return 2

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        start, named_teachers = [], list(as_tuple(self.teacher))
        for member in as_tuple(self.model):
            if isinstance(member, str):
                start.append(member)
            else:  # what cannot be trained can only teach
                named_teachers.append(member)
        if named_teachers:
            teachers = list(dict.fromkeys(fitter.load(dev.task, named_teachers)))
        elif fitter.has_head(dev.task, start):
            teachers = fitter.load(dev.task, start)
        else:
            teachers = [fitter.train(dev.task, start, self.seed)]
        if len(teachers) > 1:
            teacher: Model = stack_members(teachers, dev.without_test_items(), self.objective or dev.objective("jsd"))
        else:
            teacher = recalibrate_members(teachers, dev.without_test_items(), self.objective or dev.objective("kl"))
        # The student predicts, and the teacher is kept for the meta file.
        return FirstMember([fitter.train(dev.task, start, self.seed + 1, teacher), teacher])
