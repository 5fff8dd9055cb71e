"""Write docs/api.md from the docstrings of the public names. `make api` runs this, and a test checks the page."""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import dnli_baselines
import dnli_bench
from dnli_baselines.methods import Method

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"

INTRODUCTION = """\
<!-- Generated from the docstrings by `make api`. Edit those, and not this page. -->
<!-- fmt:off -->

# Python API

This page lists the public names, with their public arguments, attributes and methods. They
[keep working in every release](architecture.md#what-stays-compatible). For a way in, read
[Scoring from Python](library.md) and [The methods in Python](library.md). An example takes the name
that it documents as already imported."""

# An attribute or a method is public once it is on the page, so each is named here and none is found by a rule.
PUBLIC_MEMBERS: dict[type, str] = {
    dnli_bench.AnnotatorStudy: "to_dict",
    dnli_bench.Comparison: "signature comparisons warnings by to_dict",
    dnli_bench.Difference: "a b task metric difference ci p_value p_holm n partial slice too_small",
    dnli_bench.Estimate: "value ci sd",
    dnli_bench.HumanBound: "jsd kl accuracy source",
    dnli_bench.Judgement: "to_dict",
    dnli_bench.Predictions: "from_arrays",
    dnli_bench.Score: "signature tasks warnings runs by per_item to_dict",
    dnli_bench.SliceScore: "n too_small metrics",
    dnli_bench.Split: "uids human texts votes",
    dnli_bench.Table: "warnings to_latex to_markdown to_csv to_dict",
    dnli_bench.Task: "name full warnings read main_metric uid_of_text labels votes train dev test",
    dnli_bench.TaskScore: "split n partial data metrics human labels read vote_noise why_no_noise slices main_metric",
    dnli_bench.VoteNoise: "jsd kl accuracy",
    dnli_bench.Votes: "item annotator label annotators",
    dnli_baselines.Predictor: "tasks labels predict run save save_weights",
    dnli_baselines.Run: "meta track save",
    dnli_baselines.Trained: "predictor metric chosen on_dev score prior differences warnings beats_prior verdict",
}
# Users make these themselves. The other classes are results and errors, so the page shows no call of them.
CONSTRUCTED = (Method, dnli_baselines.EngineSettings, dnli_baselines.Fitting, dnli_baselines.Training)
NAMED_ITEMS = ("Args", "Attributes")
LINE_LENGTH = 110


def section_markdown(title: str, body: str, attributes: Sequence[str] | None) -> str:
    """Return a docstring's section, such as `Args:`, as a list of its items or else as one paragraph.

    `attributes` is given for a class that users do not make. Its list then holds only those, its public ones.
    """
    body = textwrap.dedent(body).strip()
    if title not in NAMED_ITEMS:
        return f"**{title}:** {' '.join(body.split())}"
    items = []
    for item in re.split(r"\n(?=\S)", body):
        name, _, meaning = " ".join(item.split()).partition(": ")
        if attributes is None or name in attributes:
            items.append(f"- `{name}`: {meaning}")
    if not items:
        return ""
    heading = "Arguments" if attributes is None else "Attributes"
    return f"**{heading}:**\n\n" + "\n".join(items)


def docstring_markdown(documented: object, attributes: Sequence[str] | None = None) -> str:
    """Return an object's Google-style docstring as Markdown, with its examples as code."""
    blocks = []
    for paragraph in (inspect.getdoc(documented) or "").split("\n\n"):
        if paragraph.startswith(">>>"):
            example = re.sub(r" *# doctest: .*", "", paragraph).replace("<BLANKLINE>", "")
            blocks.append(f"```pycon\n{example}\n```")
        elif section := re.match(r"(\w+):\n( .*)", paragraph, re.DOTALL):
            blocks.append(section_markdown(section[1], section[2], attributes))
        else:
            blocks.append(paragraph)
    return "\n\n".join(block for block in blocks if block)


class ShownDefault:
    """A default value that a signature shows as it would be typed: `Training()`, and not with all its fields."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __repr__(self) -> str:
        if dataclasses.is_dataclass(self.value):
            return f"{type(self.value).__name__}()"
        return repr(self.value).replace("'", '"')


def signature_markdown(name: str, function: Callable[..., Any]) -> str:
    """Return a block of code with the parameters and their defaults. The docstring says what each one takes."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            default = parameter.empty if parameter.default is parameter.empty else ShownDefault(parameter.default)
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    call = textwrap.fill(f"{name}{inspect.Signature(parameters)}", LINE_LENGTH, subsequent_indent="    ")
    return f"```python\n{call}\n```"


def member_blocks(owner: type, name: str, owner_name: str) -> list[str]:
    """Return the heading and the text of a method or a property."""
    member = getattr(owner, name)
    blocks = [f"#### `{owner_name}.{name}`"]
    if callable(member):
        blocks.append(signature_markdown(name, member))
    return [*blocks, docstring_markdown(member)]


def constant_docstring(package: ModuleType, name: str) -> str:
    """Return the string that follows a constant's assignment in the package's source, which Python does not keep."""
    statements = ast.parse(inspect.getsource(package)).body
    for statement, following in itertools.pairwise(statements):
        if ast.unparse(statement).startswith(f"{name} = ") and isinstance(following, ast.Expr):
            return inspect.cleandoc(ast.literal_eval(following.value))
    raise ValueError(f"{package.__name__}.{name} has no docstring. Write one on the line below its assignment.")


def title_of(name: str, value: object) -> str:
    """Return a public name's heading. A class says that it is one, so that `Score` and `score` have two anchors."""
    return f"class `{name}`" if isinstance(value, type) else f"`{name}`"


def link_to(name: str, value: object) -> str:
    """Return a link to a public name's heading."""
    anchor = title_of(name, value).replace("`", "").replace(" ", "-").lower()
    return f"[`{name}`](#{anchor})"


def name_blocks(package: ModuleType, name: str) -> list[str]:
    """Return the heading and the text of one public name, with those of its public members."""
    value = getattr(package, name)
    blocks = [f"### {title_of(name, value)}"]
    if name == "__version__":
        return [*blocks, "The installed release of dnli-bench."]
    if not callable(value):
        return [*blocks, constant_docstring(package, name)]
    if not isinstance(value, type) or issubclass(value, CONSTRUCTED):
        return [*blocks, signature_markdown(name, value), docstring_markdown(value)]
    members = PUBLIC_MEMBERS.get(value, "").split()
    description = docstring_markdown(value, members)
    blocks.append(description)
    for member in members:
        is_method_or_property = isinstance(
            vars(value).get(member), FunctionType | staticmethod | classmethod | property
        )
        if is_method_or_property and f"- `{member}`: " not in description:
            blocks += member_blocks(value, member, name)
    return blocks


def group_of(value: object) -> str:
    """Return the group under which the table of contents lists a public object."""
    if not isinstance(value, type):
        return "Functions" if callable(value) else "Constants"
    if issubclass(value, Method):
        return "Methods"
    return "Errors" if issubclass(value, Exception) else "Classes"


def package_blocks(package: ModuleType) -> list[str]:
    """Return a package's table of contents, and then each of its public names in that order."""
    groups: dict[str, list[str]] = {"Functions": [], "Methods": [], "Classes": [], "Errors": [], "Constants": []}
    for name in sorted(package.__all__):
        groups[group_of(getattr(package, name))].append(name)
    contents, blocks = [], []
    for group, names in groups.items():
        if names:
            contents.append(f"- {group}: " + ", ".join(link_to(name, getattr(package, name)) for name in names))
        for name in names:
            blocks += name_blocks(package, name)
        if group == "Methods" and names:
            blocks.append("### What every method has")
            blocks += member_blocks(Method, "fit", "method") + member_blocks(Method, "plan", "method")
    return [f"## `{package.__name__}`", "\n".join(contents), *blocks]


def page() -> str:
    """Return the text of docs/api.md."""
    blocks = [INTRODUCTION, *package_blocks(dnli_bench), *package_blocks(dnli_baselines)]
    return "\n\n".join(block for block in blocks if block) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
