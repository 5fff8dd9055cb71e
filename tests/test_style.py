"""Rules for plain code that ruff has none for."""

import ast

import pytest

from support import ROOT

SOURCES = [path for part in ("benchmark", "baselines", "scripts") for path in sorted((ROOT / part).rglob("*.py"))]
QUESTIONS = ("is_", "has_", "are_", "can_", "may_", "with_")


def is_text_or_list(node):
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    return is_text or isinstance(node, ast.JoinedStr | ast.List | ast.Tuple | ast.ListComp)


def looks_boolean(node):
    """Tell a boolean by its form, or by a name that asks a question. Other names could be counts, and pass."""
    match node:
        case ast.Compare() | ast.UnaryOp(op=ast.Not()):
            return True
        case ast.BoolOp(values=values):
            return any(map(looks_boolean, values))
        case ast.Call(func=function):
            return looks_boolean(function)
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name in ("bool", "any", "all", "isinstance") or name.lstrip("_").startswith(QUESTIONS)
    return False


def lines_that_multiply_by_a_boolean(source):
    lines = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            sides = (node.left, node.right)
            if any(map(is_text_or_list, sides)) and any(map(looks_boolean, sides)):
                lines.append(node.lineno)
    return lines


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        ('"s" * (n != 1)', [1]),
        ("[warning] * task.is_graded", [1]),
        ("f\"{' as a whole' * bool(checks)}\"", [1]),
        ('[""] * (width - len(cells))', []),
        ("weights * is_kept", []),
    ],
)
def test_the_rule_tells_a_boolean_from_a_count_or_a_mask(source, lines):
    assert lines_that_multiply_by_a_boolean(source) == lines


def test_no_text_or_list_is_multiplied_by_a_boolean():
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for path in SOURCES
        for line in lines_that_multiply_by_a_boolean(path.read_text(encoding="utf-8"))
    ]
    assert found == [], "Write an `if` in place of each multiplication."
