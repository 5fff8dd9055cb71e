"""Making the models of a run, each once: checkpoints as they are, fine-tunings, and language models.

torch is imported only when a network is first needed.
"""

import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dnli_baselines.language.backend import Backend
from dnli_baselines.language.prompt import Prompt, choose_prompt, load_prompt
from dnli_baselines.language.server import ServerBackend
from dnli_baselines.language.settings import PREFIX
from dnli_baselines.models.language import LanguageModel
from dnli_baselines.models.model import Items, Model
from dnli_baselines.options import Options
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_bench.board.tracks import NO_SOFT_LABELS, widest
from dnli_bench.errors import InputError
from dnli_bench.files import cache_root
from dnli_bench.progress import is_main_process, note
from dnli_bench.tasks.task import Task

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint
    from dnli_baselines.models.classifier import Classifier

_LEAST_FOR_A_HEAD = 0.005  # steps × learning rate: about how far Adam can move a weight, which starts near 0.02


class Builder:
    def __init__(self, options: Options, data: TrainingData) -> None:
        self.options, self.data = options, data
        self._checkpoints: dict[str, Checkpoint] = {}
        self._backends: dict[str, Backend] = {}
        self._models: dict[tuple[str, ...], Model] = {}
        self._trained: dict[str, Classifier] = {}
        self._scratch: Path | None = None

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [load_prompt(name) for name in self.options.prompt]

    def checkpoint(self, name: str) -> "Checkpoint":
        from dnli_baselines.engine.checkpoint import find_checkpoint

        if Path(name, "predictor.json").is_file():
            raise InputError(f"{name}: is a saved predictor, not a checkpoint. Run it with `predict --predictor`.")
        if name not in self._checkpoints:
            self._checkpoints[name] = find_checkpoint(name)
        return self._checkpoints[name]

    def as_it_is(self, checkpoint: "Checkpoint") -> Model:
        from dnli_baselines.models.classifier import Classifier

        if (key := (checkpoint.name, checkpoint.fingerprint)) not in self._models:
            self._models[key] = Classifier(checkpoint, self.options.engine)
        return self._models[key]

    def backend(self, name: str) -> Backend:
        options = self.options
        if options.endpoint:
            return ServerBackend(name, options.serving, options.seed, keep=options.engine.cache)
        from dnli_baselines.language.local import LocalBackend

        return LocalBackend(self.checkpoint(name), options.engine, options.seed)

    def language_model(self, name: str, task: Task) -> Model:
        prompt = choose_prompt(self.prompts, task.full.inputs)
        if name not in self._backends:
            self._backends[name] = self.backend(name.removeprefix(PREFIX))
        model = LanguageModel(self._backends[name], prompt, self.options.asking)
        return self._models.setdefault((name, repr(prompt)), model)

    def _models_folder(self) -> Path:
        from dnli_baselines.engine import devices

        if self.options.engine.cache:
            return cache_root() / "models"
        if self._scratch is None:
            made = tempfile.mkdtemp(prefix="dnli-bench-") if is_main_process() else ""
            self._scratch = Path(devices.gather([made], devices.pick_device(self.options.engine.device))[0])
        return self._scratch

    def fine_tuned(self, start: "Checkpoint", task: Task, seed: int, teacher: Model | None) -> Model:
        """`start`, trained on the training set's own labels or on the teacher's."""
        from dnli_baselines.engine.checkpoint import find_checkpoint, output_columns
        from dnli_baselines.engine.devices import pick_device
        from dnli_baselines.engine.history import history_of
        from dnli_baselines.models.classifier import Classifier, segments_of
        from dnli_baselines.training.examples import Examples
        from dnli_baselines.training.trainer import Job, fine_tune, steps_for

        data, earlier = self.data.of(task), history_of(start)
        targets = np.exp(teacher.log_probs(Items.of(data.inputs, "the training set"))) if teacher else data.targets
        track = widest([data.track, earlier.get("track", NO_SOFT_LABELS), teacher.track if teacher else NO_SOFT_LABELS])
        soft = not np.isin(targets, (0, 1)).all()
        guarded = [name for name in data.facts["guarded"] if name in earlier.get("guarded", [name])]
        facts = {"track": track, "start": start.name, "revision": start.revision, "soft_labels": soft}
        labels = None if is_alpha(task) else task.labels
        job = Job(
            start,
            Examples(segments_of(data.inputs), targets, labels),
            Examples(segments_of(data.select_inputs), data.select_targets, labels),
            self.data.settings(task).schedule,
            seed,
            pick_device(self.options.engine.device),
            facts | data.facts | {"guarded": guarded},
        )
        if (key := (job.key,)) not in self._models:
            role = f"student-{task.name}" if teacher else f"{'alpha' if is_alpha(task) else 'nli'}-seed{seed}"
            role += f"-{len(self._trained)}" * (role in self._trained)
            steps = steps_for(len(targets), job.schedule)
            if (
                labels
                and output_columns(start, labels) is None
                and steps * job.schedule.learning_rate < _LEAST_FOR_A_HEAD
            ):
                note(f"warning: {role}: {steps} steps at this rate barely train a new head. Try --recipe encoder.")
            folder = fine_tune(job, self._models_folder(), f"Training {role}")
            model = Classifier(find_checkpoint(str(folder)), self.options.engine, f"{start.name} ({role})")
            self._models[key] = self._trained[role] = model
        return self._models[key]

    def save_weights(self, folder: Path) -> None:
        """One model fills the folder; several get a subfolder each."""
        for role, model in self._trained.items():
            target = folder if len(self._trained) == 1 else folder / role
            try:
                shutil.copytree(model.checkpoint.name, target, dirs_exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"{target}: the model cannot be saved here ({error}). Choose another folder."
                ) from error
            note(f"Saved bare weights for --model in {target}. They hold no calibration: --save keeps that too.")

    def close(self) -> None:
        if self._scratch and is_main_process():
            shutil.rmtree(self._scratch, ignore_errors=True)
