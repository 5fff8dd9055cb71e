"""Reviewing a pull request: its new and changed entries are held to the rules, and summarised in Markdown."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dnli_bench.board import rules
from dnli_bench.board.entry import entry_folders
from dnli_bench.board.local_paths import without_local_paths
from dnli_bench.board.markdown import markdown_view
from dnli_bench.board.ranking import build_board
from dnli_bench.board.rescoring import Rescored, rescore
from dnli_bench.board.stored_predictor import (
    adapter_files,
    check_predictor_track,
    read_stored_predictor,
    stored_predictors,
)
from dnli_bench.board.tracks import ALL
from dnli_bench.board.views import views
from dnli_bench.errors import InputError
from dnli_bench.predictions.submission import TaskLoader
from dnli_bench.predictions.systems import run_files
from dnli_bench.text import markdown_text, some


@dataclass(frozen=True)
class Review:
    """The `summary` in Markdown, and the reasons, if any, why the change is not accepted."""

    summary: str
    refusals: list[str]


def _contents(folder: Path) -> dict[Path, bytes | Path]:
    """Return the bytes of each file in a folder, and the target of each link.

    Links are never followed, since they could lead to any file of the machine.
    """
    paths = [folder] if folder.is_symlink() else [folder, *folder.rglob("*")]
    return {
        path.relative_to(folder): path.readlink() if path.is_symlink() else path.read_bytes()
        for path in paths
        if path.is_symlink() or path.is_file()
    }


def _check_entry(
    each: Rescored, folder: Path, former: Path | None, others: Sequence[Rescored], gold: TaskLoader
) -> None:
    """Raise an InputError if a new or changed entry breaks a rule. `former` is its folder before the change."""
    entry, names = each.entry, [str(path) for path in run_files(folder)]
    if former is None:
        rules.check_new_name(entry.name, [other.name for other in entry_folders(folder.parent)])
    rules.check_title(entry.title)
    rules.check_runs_differ(each.runs, names)
    rivals = rules.read_rivals([former] if former else [], [*map(gold.task, each.runs[0])])
    rules.check_no_copy(entry, each.runs, names, rivals + [rules.Rival(other.entry, other.runs) for other in others])
    public = {folder / "entry.toml": {key: getattr(entry, key) for key in rules.PUBLIC_KEYS}}
    adapter_files(list(stored_predictors(folder).values()))
    for path in stored_predictors(folder).values():
        public[path] = read_stored_predictor(path)
        check_predictor_track(public[path], entry, path)
    for path, content in public.items():
        if found := without_local_paths(content)[1]:
            raise InputError(f"{path}: holds local paths: {some(found)}. Take them out, as `dnli-bench submit` does.")


def _bullet_section(title: str, items: Sequence[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {markdown_text(item)}" for item in items)] if items else []


def review(before: Path, after: Path, gold: TaskLoader) -> Review:
    """Review the entries in the folder `after` that differ from those in `before`."""
    if not before.is_dir():
        raise InputError(f"{before}: no such folder. Name the entries as they were before the change.")
    old, new = ({folder.name: folder for folder in entry_folders(side)} for side in (before, after))
    touched = [name for name in new if name not in old or _contents(old[name]) != _contents(new[name])]
    entries, refusals = {}, []
    for name, folder in new.items():
        try:
            entries[name] = rescore(folder, gold)
        except InputError as error:
            refusals.append(f"entry {name}: {error}")
    flags = []
    for name in touched:
        if name not in entries:
            continue
        for task, reason in entries[name].flags.items():
            flags.append(f"{name}, on {task}: {reason}. It is listed, but not ranked.")
        try:
            others = [each for key, each in entries.items() if key != name]
            _check_entry(entries[name], new[name], old.get(name), others, gold)
        except InputError as error:
            refusals.append(f"entry {name}: {error}")
    parts = [
        "# Not accepted" if refusals else "# The entries follow the rules",
        *_bullet_section("To correct", refusals),
        *_bullet_section("Removed", [name for name in old if name not in new]),
        *_bullet_section("Changed", [name for name in touched if name in old]),
        *_bullet_section("New", [name for name in touched if name not in old]),
        *_bullet_section("Too good to be true", flags),
    ]
    if touched and not refusals:
        for view in views(build_board(list(entries.values()), gold)):
            if view.track != ALL and any(row.name in touched for row in view.entries):
                parts += [f"## {markdown_text(view.title)}", markdown_view(view, bold=touched)]
    return Review("\n\n".join(part.rstrip("\n") for part in parts) + "\n", refusals)
