"""One script from the package's own source: a function, and every definition that it needs."""

import ast
import copy
import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = "bilt_mm"


def bundled(module: str, function: str) -> str:
    """A script that runs a module's function, and imports nothing of the package. Annotations are not followed."""
    imports: set[str] = set()
    homes: dict[str, str] = {}
    parts: dict[str, None] = {}

    def add(home: str, name: str) -> None:
        source, statements = _statements(home)
        for statement in statements.get(name, ())[:1]:
            if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith(_PACKAGE):
                add(str(statement.module), name)
            elif isinstance(statement, ast.Import | ast.ImportFrom):
                imports.add(ast.unparse(statement))
            elif name not in homes:
                homes[name] = home
                for used in [own for each in statements[name] for own in _names_in(each)]:
                    add(home, used)
                parts.update(dict.fromkeys(_text_of(source, each) for each in statements[name]))
            elif homes[name] != home:
                raise RuntimeError(f"{homes[name]} and {home} both define {name}, and cannot share a script.")

    add(module, function)
    opening = f'"""{ast.get_docstring(ast.parse(_statements(module)[0]))}\n"""\n\nfrom __future__ import annotations\n'
    ending = f'if __name__ == "__main__":\n    raise SystemExit({function}())\n'
    return "\n\n\n".join(
        ["\n".join([opening, *sorted(imports, key=lambda line: (line[0] == "f", line))]), *parts, ending]
    )


@functools.cache
def _statements(module: str) -> tuple[str, dict[str, list[ast.stmt]]]:
    """Its source, and for each of its names the statement that binds it, with any calls and text that follow that."""
    source = Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")  # type: ignore[union-attr,arg-type]
    found: dict[str, list[ast.stmt]] = {}
    last: list[ast.stmt] = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                found[(alias.asname or alias.name).partition(".")[0]] = [single]
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = last = [statement]
        elif bound := [
            own.id for own in ast.walk(statement) if isinstance(own, ast.Name) and isinstance(own.ctx, ast.Store)
        ]:
            found |= dict.fromkeys(set(bound) - found.keys(), last := [statement])
        else:
            last.append(statement)
    return source, found


def _names_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id
    for field, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and field not in ("annotation", "returns"):
                yield from _names_in(child)


def _text_of(source: str, statement: ast.stmt) -> str:
    """With its decorators, and the comment above it."""
    lines = source.split("\n")
    first = min(own.lineno for own in (statement, *getattr(statement, "decorator_list", ()))) - 1
    while lines[first - 1].startswith("#"):
        first -= 1
    return "\n".join(lines[first : statement.end_lineno])
