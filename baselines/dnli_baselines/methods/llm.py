"""A language model, prompted: q = mean over orders of the options of its renormalised answers."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated

from dnli_baselines import settings
from dnli_baselines.fitting.dev import Dev
from dnli_baselines.fitting.fitter import FitRequest, Fitter
from dnli_baselines.llm.answers import Prompting
from dnli_baselines.llm.prompt import Prompt, choose_prompt, load_prompt
from dnli_baselines.methods import Method, Seed
from dnli_baselines.models.model import Model
from dnli_baselines.settings import EngineSettings, Files, Flag, Serving, Texts, flags_given, paths_of, refuse
from dnli_bench.data.task import Inputs
from dnli_bench.io.errors import UsageError
from dnli_bench.io.messages import some
from dnli_bench.predictions.systems import TaskLoader

_READOUT = "First-token probabilities, counted samples, or stated percentages."
_ENDPOINT = "An OpenAI-compatible server. Key: OPENAI_API_KEY."
_SHOTS_FROM = "Draw them from this file, or one for each kind of task."


@dataclass(frozen=True)
class LanguageModel(Method):
    """Prompt a language model, here or on a server.

    The labels are shown as options, in several orders, and the model's answers are averaged over those orders.
    It is a method by itself, and can be a member of any other.

    Args:
        model: A transformers checkpoint or, with `endpoint`, the server's name for the model.
        endpoint: The address of an OpenAI-compatible server. Its key comes from OPENAI_API_KEY.
        readout: How an answer becomes a distribution. "logprobs" takes the probabilities of the reply's first token,
            "sample" counts sampled replies, and "stated" asks for percentages.
        orders: In how many orders the options are shown. The default is all of them, and at most 6.
        prompt: A built-in prompt's name or a file, or one for each kind of task.
        samples: How many replies "sample" draws for each order. The default is 10.
        max_tokens: The most tokens in one reply. Raise it for a model that thinks before it answers.
        concurrency: How many requests a server gets at once. The default is 4.
        invalid: With "uniform", an item with no usable answer gets the uniform distribution, and is no error.
        smooth: How many votes to add to each label's count, for "sample" and "stated".
        shots: How many answered examples the prompt shows. They are drawn from the task's dev items.
        shots_from: A labelled file to draw the examples from instead, or one for each kind of task.
        columns: Which column of that file has which role, as in `Training`.
        label_code: What that file's integer labels mean, as in `Training`.
        drop_vote: Values that mark a spoilt vote in that file, as in `Training`.
        allow_leak: Whether that file may hold test items, which puts the run in the open track.
        reason: Whether the model may reason first. Its last "Answer: X" then counts.
        timeout: How many seconds a server has for one request. The default is 600.
        seed: The seed with which examples and samples are drawn.
        engine: How a local model is run, and whether replies are kept. See `EngineSettings`.

    >>> method = LanguageModel("google/flan-t5-base", prompt="nli-words")
    >>> run = method.fit("chaosnli-m").run()  # doctest: +SKIP
    """

    name = "llm"

    model: Annotated[str | os.PathLike[str], Flag(str, "A checkpoint or, with --endpoint, the server's name for it.")]
    _: KW_ONLY
    endpoint: Annotated[str | None, Flag(str, _ENDPOINT, metavar="URL")] = None
    readout: Annotated[str, Flag(str, _READOUT, choices=("logprobs", "sample", "stated"))] = "logprobs"
    orders: Annotated[int | None, Flag(int, "Orders of the options. Default: all, at most 6.", minimum=1)] = None
    prompt: Annotated[Files, Flag(list, "A file, or a name that `dnli-bench prompt` takes.")] = ()
    samples: Annotated[int | None, Flag(int, "Replies for each order. Default: 10.", minimum=1)] = None
    max_tokens: Annotated[int | None, Flag(int, "For each reply; raise it for a model that thinks.", minimum=1)] = None
    concurrency: Annotated[int | None, Flag(int, "Requests at once. Default: 4.", minimum=1)] = None
    invalid: Annotated[str | None, Flag(str, "What an item with no usable answer gets.", choices=("uniform",))] = None
    smooth: Annotated[float | None, Flag(float, "Add A to each label's count.", metavar="A")] = None
    shots: Annotated[int, Flag(int, "Answered examples in the prompt, drawn from dev by --seed.")] = 0
    shots_from: Annotated[Files, Flag(list, _SHOTS_FROM, metavar="FILE")] = ()
    columns: Annotated[Texts, Flag(list, "For that file: `premise=a,hypothesis=b,label=y`")] = ()
    label_code: Annotated[Texts, Flag(list, "For that file: `0=e,1=n,2=c`")] = ()
    drop_vote: Annotated[Texts, Flag(list, "A spoilt vote, dropped and counted.")] = ()
    allow_leak: Annotated[bool, Flag(bool, "That file may hold test items. Open track only.")] = False
    reason: Annotated[bool, Flag(bool, 'Let it reason first; its last "Answer: X" counts.')] = False
    timeout: Annotated[int | None, Flag(int, "For one request. Default: 600.", minimum=1, metavar="SECONDS")] = None
    seed: Seed = 0
    engine: EngineSettings = EngineSettings()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, str | os.PathLike):
            raise UsageError(f"LanguageModel takes one model's name or folder, not {self.model!r}.")
        if self.endpoint is None:
            refuse(flags_given(self, "concurrency", "timeout"), "without --endpoint")
        else:
            settings.check_endpoint(self.endpoint)
        if self.readout != "sample":
            refuse(flags_given(self, "samples"), "without --readout sample")
        if self.readout == "logprobs":
            refuse(flags_given(self, "smooth"), "with --readout logprobs, which has no counts")
        if self.readout == "logprobs" and self.endpoint is None and not self.reason:
            refuse(flags_given(self, "max_tokens"), "with a local model's log-probabilities, unless it may --reason")
        if not self.shots:
            refuse(flags_given(self, "shots_from"), "without --shots N")

    def _request(self, gold: TaskLoader) -> FitRequest:
        reading = settings.Training(
            columns=self.columns, label_code=self.label_code, drop_vote=self.drop_vote, allow_leak=self.allow_leak
        )
        return FitRequest(
            self.name,
            self._build,
            seed=self.seed,
            training=reading,  # for the file of examples; a language model is never trained
            engine=self.engine,
            prompts=dict(zip(paths_of(self.prompt), self._prompts, strict=True)),
            shots=self.shots,
            shots_from=paths_of(self.shots_from),
            check_tasks=self._check_tasks,
        )

    @cached_property
    def _prompts(self) -> list[Prompt]:
        """The prompts that `prompt` names, in its order."""
        return [load_prompt(name) for name in paths_of(self.prompt)]

    def _check_tasks(self, tasks: Sequence[Inputs]) -> None:
        if idle := [prompt.name for prompt in self._prompts if not any(map(prompt.suits, tasks))]:
            raise UsageError(
                f"--prompt {some(idle)} suits no task of this run. Its placeholders must be among "
                f"{', '.join(tasks[0].fields)}, and its [options] must be {some(tasks[0].labels, 10)}."
            )
        if self.shots and (unfit := [prompt.name for prompt in self._prompts if not prompt.takes_examples]):
            raise UsageError(
                f"--shots: {some(unfit)} has an item's text in `system`, which no example fills. Move it to `question`."
            )

    def _build(self, dev: Dev, fitter: Fitter) -> Model:
        samples, smooth = self.samples or Prompting.samples, self.smooth or 0.0
        prompting = Prompting(
            self.readout, self.orders, samples, self.max_tokens, self.invalid, smooth, self.seed, self.reason
        )
        return fitter.language_model(
            os.fspath(self.model),
            Serving(self.endpoint, self.concurrency or Serving.concurrency, self.timeout or Serving.timeout),
            choose_prompt(self._prompts, dev.shape),
            prompting,
            dev.examples,
        )
