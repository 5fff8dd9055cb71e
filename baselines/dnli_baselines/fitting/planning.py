"""The plan that `--dry-run` prints. It comes from a real fit, on models that only count what they are asked."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter, Source
from dnli_baselines.llm.answers import Backend, Prompted, Prompting, Reply, usage_of
from dnli_baselines.llm.prompt import Chat, Examples, Prompt
from dnli_baselines.models.function import Function
from dnli_baselines.models.model import Items, Model, Uniform, log_softmax, models_within, segments_of
from dnli_baselines.predictor import Predictor, predict_task
from dnli_baselines.settings import Sampling, Serving
from dnli_baselines.training.data import TrainingData, is_alpha
from dnli_baselines.training.recipe import Recipe, Schedule
from dnli_baselines.training.sources import HUB_ROWS
from dnli_bench.data import Floats
from dnli_bench.data.task import ABDUCTIVE, Task
from dnli_bench.io.messages import duration
from dnli_bench.predictions.systems import TaskLoader

if TYPE_CHECKING:
    from dnli_baselines.engine.checkpoint import Checkpoint


@dataclass
class _Work:
    """The trainings and predictions that are planned for one checkpoint and recipe, on αNLI or on the other tasks."""

    start: "Checkpoint"
    device: str
    recipe: Recipe
    is_alpha: bool
    schedule: Schedule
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
class _NoiseModel(Uniform):
    """A stand-in whose answers are noise, so that the method's own checks and fits still run."""

    name: str = ""
    count: Callable[[Items, Sampling | None], None] = lambda items, sampling: None

    def passes(self, items: Items, sampling: Sampling | None) -> Floats:
        self.count(items, sampling)
        return _noise(self.name, (sampling.passes if sampling else 1, len(items), len(items.labels)))

    def log_probs(self, items: Items) -> Floats:
        return log_softmax(self.passes(items, None)[0])


def _training_items(task: Task, data: TrainingData, teacher: Model | None) -> tuple[Items, str]:
    """Return the items of a task's training set, or as many stand-ins, and the names of their sources.

    The hub's large sets are not downloaded, unless a language model is to be paid for reading them.
    """
    settings, inputs = data.recipe_for(task), task.full.inputs
    is_prompted = teacher is not None and any(isinstance(part, Prompted) for part in models_within([teacher]))
    sources = data.public_sources(task)
    if is_prompted or not sources or not all(name in HUB_ROWS for name in sources):
        rows = data.of(task)
        return Items.of(rows.inputs, "the training set"), ", ".join(each["source"] for each in rows.facts["train"])
    size = sum(HUB_ROWS[name] for name in settings.train)
    stand_in = replace(inputs, texts=inputs.texts[:1] * min(size, settings.examples or size))
    return Items.of(stand_in, "the training set"), ", ".join(settings.train)


class _Need(NamedTuple):
    """What one chat needs: so many replies of at most `max_tokens` each, unless they are in the cache already."""

    replies: int
    max_tokens: int
    is_kept: bool


@dataclass
class _CountingBackend:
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


@dataclass
class _Plan:
    """What a fit's models were asked to do. `untimed` names the predictors and functions that were left out."""

    works: dict[tuple[str, Recipe, bool], _Work] = field(default_factory=dict)
    counters: dict[object, _CountingBackend] = field(default_factory=dict)
    untimed: dict[str, None] = field(default_factory=dict)


class _Planner(Fitter):
    """A fitter that trains, runs and asks nothing, and records in a plan what a real one would do."""

    def __init__(self, request: FitRequest, gold: TaskLoader, split: str, plan: _Plan) -> None:
        self._plan = plan
        super().__init__(request, gold, split, allow_partial=True)

    def language_model(
        self, name: str, serving: Serving, prompt: Prompt, settings: Prompting, examples: Examples
    ) -> Prompted:
        settings = replace(settings, invalid="uniform")  # nothing answers
        model = super().language_model(name, serving, prompt, settings, examples)
        return self._once(model, lambda: _NoisyPrompted(model.backend, prompt, settings, examples))

    def linear_head(self, task: str, members: Any) -> Model:
        model = self._classifier(self._start(task, members), "linear head")
        model.log_probs(_training_items(self._gold.task(task), self._data, None)[0])  # one pass makes their vectors
        return model

    def _backend(self, name: str, serving: Serving, seed: int) -> Backend:
        counter = _CountingBackend(super()._backend(name, serving, seed))
        return self._plan.counters.setdefault((name, serving, self._request.engine, seed), counter)

    def _votes(self) -> list[Dev]:
        # A fit on noise may fail, and the error would then blame the user's files.
        return [replace(dev, corpora=()) for dev in super()._votes()]

    def _model_of(self, task: str, member: Source) -> Model:
        if not isinstance(member, Predictor | Function):
            return super()._model_of(task, member)
        self._plan.untimed[member.name if isinstance(member, Function) else repr(member)] = None
        return _NoiseModel(str(id(member)))

    def _work(self, start: "Checkpoint", alpha: bool) -> _Work:
        schedule = (self.recipe.alpha if alpha else self.recipe.nli).schedule
        new = _Work(start, self._request.engine.device, self.recipe, alpha, schedule)
        return self._plan.works.setdefault((start.fingerprint, self.recipe, alpha), new)

    def _classifier(self, checkpoint: "Checkpoint", training: str = "") -> Model:
        """Return a stand-in for a checkpoint after some `training`, which records each request in the plan."""
        name = checkpoint.name + training

        def count(items: Items, sampling: Sampling | None) -> None:
            work = self._work(checkpoint, items.fields == ABDUCTIVE)
            work.asked[name, items.what, sampling] = (sampling.passes if sampling else 1, len(items))

        return _NoiseModel(name, count)

    def _fine_tuned(self, start: "Checkpoint", task: Task, seed: int, teacher: Model | None) -> Model:
        items, sources = _training_items(task, self._data, teacher)
        taught = hash(teacher.log_probs(items).tobytes()) if teacher else None
        training = repr((seed, taught, self._request.training))
        work = self._work(start, is_alpha(task))
        work.trainings[training], work.schedule = (len(items), sources), self._data.schedule_for(task, start.max_length)
        return self._classifier(start, training)


def _describe_work(work: _Work, all_tasks: Sequence[Task]) -> tuple[list[str], float]:
    """Return the plan's lines for this work, and its seconds, from one step on a typical batch of the tasks."""
    from dnli_baselines.engine.devices import pick_device
    from dnli_baselines.training.fine_tuning import Job, TrainingItems, time_step

    tasks = [task for task in all_tasks if is_alpha(task) == work.is_alpha]
    labels, schedule, device = tasks[0].labels, work.schedule, pick_device(work.device)
    items = [item for task in tasks for item in segments_of(task.full.inputs)]
    targets = np.full((len(items), len(labels)), 1 / len(labels))
    train = TrainingItems(items, targets, None if work.is_alpha else labels)
    step, forward = time_step(Job(work.start.base or work.start, train, None, schedule, 0, device))
    names = ", ".join(task.name for task in tasks)
    lines = ["", f"{names}:", f"  model     {work.start.name}, on {device}"]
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


def describe_plan(runs: Sequence[FitRequest], gold: TaskLoader, split: str) -> str:
    """Return the trainings, passes and requests that a method's runs would need, with a time from one real step."""
    plan = _Plan()
    for request in runs:
        models = _Planner(request, gold, split, plan).models()
        for task, model in models.items():
            predict_task(model, task, split)
    lines, total = [runs[0].name], 0.0
    if plan.works:
        recipes = dict.fromkeys(f"the {work.recipe.name} recipe" for work in plan.works.values())
        lines[0] += f" with {' and '.join(recipes)}"
        for work in plan.works.values():
            more, seconds = _describe_work(work, list(models))
            lines += more
            total += seconds
        whose = " for the checkpoints" if plan.counters or plan.untimed else ""
        basis = "from one batch of the tasks' texts, in one process, with an empty cache"
        lines += ["", f"Estimated time{whose}: {duration(total)}, {basis}."]
    if plan.untimed:
        lines += ["", f"Also run, and not timed: {', '.join(plan.untimed)}."]
    return "\n".join(lines + [line for counter in plan.counters.values() for line in counter.plan()])
