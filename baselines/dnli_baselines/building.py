"""Making the networks that a fit needs: ready checkpoints, fine-tuned ones, and language models.

torch is imported only when a network is first needed. `planning` puts stand-ins in their place.
"""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dnli_baselines.engine.settings import EngineSettings
from dnli_baselines.language.backend import Backend
from dnli_baselines.language.examples import Examples
from dnli_baselines.language.prompt import Prompt
from dnli_baselines.language.server import ServerBackend
from dnli_baselines.language.settings import Asking, Serving
from dnli_baselines.models.language import Prompted
from dnli_baselines.models.model import Model
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_bench.extras import require_extra
from dnli_bench.files import cache_root
from dnli_bench.progress import is_main_process
from dnli_bench.tasks.task import Task

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint

T = TypeVar("T")


def _scratch_folder(engine: EngineSettings) -> Path:
    """Return a folder that all processes of a launch share, and that lasts as long as this program."""
    from dnli_baselines.engine import devices

    made = ""
    if is_main_process():
        made = tempfile.mkdtemp(prefix="dnli-bench-")
        atexit.register(shutil.rmtree, made, ignore_errors=True)
    return Path(devices.gather([made], devices.pick_device(engine.device))[0])


class Builder:
    """A maker of networks and their models. It makes each once, however many tasks and methods ask for it."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self.trained: dict[str, Path] = {}
        """The folder of each model that was fine-tuned, by its role, such as "nli-seed0"."""

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave the first time that this key was asked for."""
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def checkpoint(self, name: str) -> "Checkpoint":
        """Find the checkpoint or adapter of this name, on the hub or in a folder."""
        require_extra("baselines", f"The checkpoint {name}")
        from dnli_baselines.engine.checkpoint import find_checkpoint

        return self.once(("checkpoint", name), lambda: find_checkpoint(name))

    def classifier(self, checkpoint: "Checkpoint", engine: EngineSettings) -> Model:
        """Return the model that predicts with a checkpoint, with no further training."""
        from dnli_baselines.models.classifier import Classifier

        return self.once(("classifier", checkpoint.name, engine), lambda: Classifier(checkpoint, engine))

    def backend(self, name: str, serving: Serving, engine: EngineSettings, seed: int) -> Backend:
        """Return the back end that answers for a language model: a server's if `serving` has an endpoint."""
        if serving.endpoint:
            require_extra("llm", "--endpoint")
            return ServerBackend(name, serving, seed, keep=engine.cache)
        checkpoint = self.checkpoint(name)
        from dnli_baselines.language.local import LocalBackend

        return LocalBackend(checkpoint, engine, seed)

    def language_model(
        self, name: str, serving: Serving, engine: EngineSettings, prompt: Prompt, asking: Asking, examples: Examples
    ) -> Prompted:
        """Return the model that puts a prompt to a language model. Its prompts share one back end."""
        backend_key = (name, serving, engine, asking.seed)
        backend = self.once(backend_key, lambda: self.backend(name, serving, engine, asking.seed))
        model_key = (backend_key, repr(prompt), asking, examples)
        return self.once(model_key, lambda: Prompted(backend, prompt, asking, examples))

    def fine_tuned(
        self,
        start: "Checkpoint",
        task: Task,
        data: TrainingData,
        engine: EngineSettings,
        seed: int,
        teacher: Model | None,
    ) -> Model:
        """Return `start`, trained on the training set's own labels or on the teacher's."""
        from dnli_baselines.engine.checkpoint import find_checkpoint
        from dnli_baselines.engine.devices import pick_device
        from dnli_baselines.models.classifier import Classifier
        from dnli_baselines.training.fine_tuning import fine_tune
        from dnli_baselines.training.jobs import job_for

        job = job_for(start, task, data, pick_device(engine.device), seed, teacher)

        def train() -> Model:
            role = self._role(task, seed, is_student=teacher is not None)
            models = cache_root() / "models" if engine.cache else self.once("scratch", lambda: _scratch_folder(engine))
            self.trained[role] = fine_tune(job, models, f"Training {role}")
            return Classifier(find_checkpoint(str(self.trained[role])), engine, f"{start.name} ({role})")

        return self.once((job.key, engine), train)

    def _role(self, task: Task, seed: int, *, is_student: bool) -> str:
        """Return a name for a fine-tuned model that no other model of this fit has."""
        role = f"student-{task.name}" if is_student else f"{'alpha' if is_alpha(task) else 'nli'}-seed{seed}"
        return f"{role}-{len(self.trained)}" if role in self.trained else role
