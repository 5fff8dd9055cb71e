"""The plan that `--dry-run` prints. It comes from a real fit, on models that only count what they are asked.

A back end that asks nothing, and counts the requests and tokens that a run would need.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import Fitter
from dnli_baselines.fitting.trainer import Builder
from dnli_baselines.llm.answers import Backend, Chat, Reply, usage_of
from dnli_baselines.llm.prompt import Examples, Prompt
from dnli_baselines.methods.method import Method, with_seed_added
from dnli_baselines.models.function import Function
from dnli_baselines.models.language import Prompted
from dnli_baselines.models.model import Items, Model, Spec, log_softmax, models_within
from dnli_baselines.predictor import Predictor, predict_task
from dnli_baselines.settings import Asking, EngineSettings, Sampling, Serving
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.recipe import Recipe, Schedule, load_recipe
from dnli_baselines.training.sources import HUB_ROWS
from dnli_bench.data import Floats
from dnli_bench.data.task import ABDUCTIVE, Task
from dnli_bench.io.messages import duration
from dnli_bench.predictions.systems import TaskLoader
from dnli_bench.predictions.writing import NO_SOFT_LABELS

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint


@dataclass
class _Work:
    """The trainings and predictions that are planned for one checkpoint and recipe, on αNLI or on the other tasks."""

    start: "Checkpoint"
    device: str
    recipe: Recipe
    is_alpha: bool
    trainings: dict[object, tuple[int, str]] = field(default_factory=dict)
    """The number of rows and their sources, for each distinct fine-tuning."""
    asked: dict[object, tuple[int, int]] = field(default_factory=dict)
    """The passes and items of each distinct request."""


def _noise(name: str, size: tuple[int, ...]) -> Floats:
    """Return random logits that depend on `name` alone, so that members differ exactly if their names do."""
    return np.random.default_rng(list(name.encode())).normal(size=size)


class _NoisyPrompted(Prompted):
    """A language model whose back end counts the requests, and whose answers are noise."""

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(_noise(str(self.spec()), super().log_probs(items).shape))


@dataclass(eq=False)
class _NoiseModel:
    """A stand-in whose answers are noise, so that the method's own checks and fits still run."""

    name: str
    count: Callable[[Items, Sampling | None], None] = lambda items, sampling: None

    track, members = NO_SOFT_LABELS, ()

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        self.count(items, sampling)
        return _noise(self.name, (sampling.passes if sampling else 1, len(items), len(items.labels)))

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(self.passes(items, None)[0])

    def spec(self) -> Spec:
        return {"name": self.name}

    def facts(self) -> dict[str, Any]:
        return {}

    def parameters_per_item(self, items: Items) -> int | None:
        return None


def _training_items(task: Task, data: TrainingData, teacher: Model | None) -> tuple[Items, str]:
    """Return the items of a task's training set, or as many stand-ins, and the names of their sources.

    The hub's large sets are not downloaded, unless a language model is to be paid for reading them.
    """
    settings, inputs = data.recipe_for(task), task.full.inputs
    is_prompted = teacher is not None and any(isinstance(part, Prompted) for part in models_within([teacher]))
    if data.training.train or is_prompted or not all(name in HUB_ROWS for name in settings.train):
        rows = data.of(task)
        return Items.of(rows.inputs, "the training set"), ", ".join(each["source"] for each in rows.facts["train"])
    size = sum(HUB_ROWS[name] for name in settings.train)
    stand_in = replace(inputs, texts=inputs.texts[:1] * min(size, settings.examples or size))
    return Items.of(stand_in, "the training set"), ", ".join(settings.train)


class _CountingBuilder(Builder):
    """A builder that trains and asks nothing. `works` and `counters` record what its models were asked to do."""

    def __init__(self, recipe: Recipe) -> None:
        """Make the builder. `recipe` gives the batch size with which untrained checkpoints are timed."""
        super().__init__()
        self._recipe = recipe
        self.works: dict[tuple[str, Recipe, bool], _Work] = {}
        self.counters: list[CountingBackend] = []

    def _work(self, start: "Checkpoint", engine: EngineSettings, recipe: Recipe, alpha: bool) -> _Work:
        return self.works.setdefault((start.fingerprint, recipe, alpha), _Work(start, engine.device, recipe, alpha))

    def _counting_model(self, name: str, start: "Checkpoint", engine: EngineSettings, recipe: Recipe) -> Model:
        """Return a stand-in for a classifier, which records each request in the work of the checkpoint `start`."""

        def count(items: Items, sampling: Sampling | None) -> None:
            work = self._work(start, engine, recipe, items.fields == ABDUCTIVE)
            passes = sampling.passes if sampling else 1
            work.asked[name, items.what, sampling] = (passes, len(items))

        return _NoiseModel(name, count)

    def classifier(self, checkpoint: "Checkpoint", engine: EngineSettings) -> Model:
        return self._counting_model(checkpoint.name, checkpoint, engine, self._recipe)

    def backend(self, name: str, serving: Serving, engine: EngineSettings, seed: int) -> Backend:
        self.counters.append(CountingBackend(super().backend(name, serving, engine, seed)))
        return self.counters[-1]

    def language_model(
        self, name: str, serving: Serving, engine: EngineSettings, prompt: Prompt, asking: Asking, examples: Examples
    ) -> Prompted:
        asking = replace(asking, invalid="uniform")  # nothing answers
        model = super().language_model(name, serving, engine, prompt, asking, examples)
        return self.once(model, lambda: _NoisyPrompted(model.backend, prompt, asking, examples))

    def fine_tuned(
        self,
        start: "Checkpoint",
        task: Task,
        data: TrainingData,
        engine: EngineSettings,
        seed: int,
        teacher: Model | None,
    ) -> Model:
        items, sources = _training_items(task, data, teacher)
        taught = hash(teacher.log_probs(items).tobytes()) if teacher else None
        training = (seed, taught, data.training)
        self._work(start, engine, data.recipe, is_alpha(task)).trainings[repr(training)] = (len(items), sources)
        return self._counting_model(f"{start.name} {training}", start, engine, data.recipe)


class _Planner(Fitter):
    """A fitter that runs no predictor or function among the members. `untimed` lists those that it left out."""

    def __init__(self, method: Method, gold: TaskLoader, split: str, builder: Builder) -> None:
        self.untimed: dict[str, None] = {}
        super().__init__(method, gold, split, True, builder)

    def votes_for(self, method: Method, data: TrainingData) -> list[Dev]:
        # A fit on noise may fail, and the error would then blame the user's files.
        return [replace(dev, corpora=()) for dev in super().votes_for(method, data)]

    def model_of(self, member: Any, task: Task) -> Model:
        if not isinstance(member, Predictor | Function):
            return super().model_of(member, task)
        self.untimed[member.name if isinstance(member, Function) else repr(member)] = None
        return _NoiseModel(str(id(member)))


def _time_one_step(work: _Work, tasks: Sequence[Task], schedule: Schedule) -> tuple[float, float]:
    """Return the seconds of one training step, and of its forward pass, on a typical batch of the tasks' texts."""
    from dnli_baselines.engine.devices import pick_device
    from dnli_baselines.models.classifier import segments_of
    from dnli_baselines.training.fine_tuning import Examples, Job, time_step, typical_batch

    labels = tasks[0].labels
    items = [item for task in tasks for item in segments_of(task.full.inputs)]
    targets = np.full((len(items), len(labels)), 1 / len(labels))
    batch = typical_batch(Examples(items, targets, None if is_alpha(tasks[0]) else labels), schedule.batch_size)
    return time_step(Job(work.start.base or work.start, batch, None, schedule, 0, pick_device(work.device)))


def _describe_work(work: _Work, all_tasks: Sequence[Task]) -> tuple[list[str], float]:
    """Return the plan's lines for this work, and the seconds that it would take."""
    from dnli_baselines.engine.devices import pick_device

    tasks = [task for task in all_tasks if is_alpha(task) == work.is_alpha]
    schedule = (work.recipe.alpha if work.is_alpha else work.recipe.nli).schedule
    step, forward = _time_one_step(work, tasks, schedule)
    names = ", ".join(task.name for task in tasks)
    lines = ["", f"{names}:", f"  model     {work.start.name}, on {pick_device(work.device)}"]
    seconds = 0.0
    for (rows, sources), count in Counter(work.trainings.values()).items():
        steps = schedule.steps_for(rows)
        seconds += count * steps * step
        lines += [
            f"  data      {rows:,} rows of {sources}",
            f"  training  {count} × {steps:,} steps: {schedule.epochs:g} epochs, batch {schedule.batch_size}, "
            f"learning rate {schedule.learning_rate:g}, {schedule.warmup:.0%} warm-up",
        ]
    passes: Counter[int] = Counter()
    for count, size in work.asked.values():
        passes[size] += count
        seconds += count * size / schedule.batch_size * forward
    lines += [
        f"  predict   {', '.join(f'{count} × {size:,}' for size, count in passes.items())} items",
        f"  measured  {step:.2f} s a step, {forward:.2f} s forward",
    ]
    return lines, seconds


def describe_plan(method: Method, gold: TaskLoader, split: str, runs: int) -> str:
    """Return the trainings, passes and requests that the method would need, with a time from one real step."""
    builder = _CountingBuilder(load_recipe(str(method._training.recipe)))
    for offset in range(max(runs, 1)):
        planner = _Planner(with_seed_added(method, offset), gold, split, builder)
        for task, model in planner.models().items():
            predict_task(model, task, split)
    lines, total = [method.name], 0.0
    if builder.works:
        recipes = dict.fromkeys(f"the {work.recipe.name} recipe" for work in builder.works.values())
        lines = [f"{method.name} with {' and '.join(recipes)}"]
        for work in builder.works.values():
            more, seconds = _describe_work(work, planner.tasks)
            lines += more
            total += seconds
        whose = " for the checkpoints" if builder.counters or planner.untimed else ""
        basis = "from one batch of the tasks' texts, in one process, with an empty cache"
        lines += ["", f"Estimated time{whose}: {duration(total)}, {basis}."]
    if planner.untimed:
        lines += ["", f"Also run, and not timed: {', '.join(planner.untimed)}."]
    return "\n".join(lines + [line for counter in builder.counters for line in counter.plan()])


class _Need(NamedTuple):
    """What one chat needs: so many replies of at most `max_tokens` each, unless they are in the cache already."""

    replies: int
    max_tokens: int
    is_kept: bool


@dataclass
class CountingBackend:
    """A `Backend` for `--dry-run`, which answers nothing and counts what the `real` one would be asked."""

    real: Backend
    _needs: dict[Chat, _Need] = field(default_factory=dict)

    def first_token(self, chats: Sequence[Chat], answers: Sequence[str], max_tokens: int, what: str) -> Floats:
        for chat in chats:
            self._needs[chat] = _Need(1, max_tokens, self.has_kept(chat, None, max_tokens, logprobs=True))
        return np.zeros((len(chats), len(answers)))

    def replies(self, chats: Sequence[Chat], samples: int | None, max_tokens: int, what: str) -> list[list[Reply]]:
        for chat in chats:
            is_kept = self.has_kept(chat, samples, max_tokens, logprobs=False)
            self._needs[chat] = _Need(samples or 1, max_tokens, is_kept)
        return [[Reply("")] * (samples or 1) for _ in chats]

    def has_kept(self, chat: Chat, samples: int | None, max_tokens: int, *, logprobs: bool) -> bool:
        return self.real.has_kept(chat, samples, max_tokens, logprobs=logprobs)

    def tokens_in(self, chat: Chat) -> int:
        return self.real.tokens_in(chat)

    def spec(self) -> dict[str, Any]:
        return self.real.spec()

    def facts(self) -> dict[str, Any]:
        return self.real.facts()

    def usage(self) -> dict[str, Any]:
        to_send = {chat: need for chat, need in self._needs.items() if not need.is_kept}
        return usage_of([(self.tokens_in(chat), need.replies * need.max_tokens) for chat, need in to_send.items()])

    def warnings(self) -> list[str]:
        return []

    def plan(self) -> list[str]:
        """Return the plan's lines for this model: its requests, its tokens and its first prompt."""
        usage, endpoint = self.usage(), self.spec().get("endpoint")
        first, need = next(iter(self._needs.items()))
        where, about = (f"at {endpoint}", "about ") if endpoint else ("run here", "")
        kept = len(self._needs) - usage["requests"]
        lines = [
            "",
            f"{self.spec()['checkpoint']}, {where}:",
            f"  requests  {usage['requests']:,}, besides {kept:,} whose replies are kept",
            f"  tokens    {about}{usage['prompt_tokens']:,} in, and at most {usage['completion_tokens']:,} out",
        ]
        if endpoint and need.replies > 1:
            lines.append(f"            If it ignores n, as Ollama does: {need.replies} times the requests and input.")
        lines += ["", "The first prompt:"]
        for turn in first.messages:
            lines += [f"  {line}" for line in turn["content"].splitlines()]
        return lines
