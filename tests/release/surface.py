"""What a release's manual lets programs, configs and scripts be written against, as plain data.

    python tests/release/surface.py CHECKOUT > tests/release/version_N/surface.json

Run it with the release in CHECKOUT installed.
"""

import argparse
import contextlib
import hashlib
import inspect
import json
import pkgutil
import re
import sys
from functools import cached_property
from pathlib import Path
from unittest import mock

import mmpretrain.registry

from bilt_mm.apis import load_config
from bilt_mm.cli import main

REGISTRIES = ("MODELS", "DATASETS", "DATA_SAMPLERS", "TRANSFORMS", "METRICS", "HOOKS", "OPTIM_WRAPPERS")


def arguments(value):
    """Each parameter in order: whether it goes by position, and its default. One that is not plain data is "..."."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return {}
    found = {}
    for name, parameter in inspect.signature(value).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name == "self":
            continue
        found[name] = {"positional": parameter.kind is not parameter.KEYWORD_ONLY}
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, int | float | str | tuple | None)
            found[name]["default"] = repr(parameter.default) if is_plain else "..."
    return found


def flags(command):
    """The nargs and choices of each flag that a command's help lists, and of each positional under its position."""
    actions = [action for action in _parser_behind_help(command)._actions if action.help != argparse.SUPPRESS]
    positionals = [action for action in actions if not action.option_strings]
    return {
        flag: {"nargs": action.nargs, "choices": action.choices and list(action.choices)}
        for action in actions
        for flag in action.option_strings or [str(positionals.index(action))]
    }


def registered(registry, name):
    return getattr(mmpretrain.registry, registry).get(name)


def settings_digest(name):
    """Stands for all the settings of a shipped config."""
    return hashlib.sha256(json.dumps(load_config(name).to_dict(), sort_keys=True).encode()).hexdigest()[:12]


def _parser_behind_help(*command):
    with mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help:
        with contextlib.suppress(SystemExit):
            main([*command, "--help"])
        return print_help.call_args.args[0]


def _python_names(manual):
    """What the examples import, what the text names by its path or by its module, and what the reference lists."""
    found = set()
    for module, names in re.findall(r"^from (bilt_mm[\w.]*) import (.+)", manual, re.MULTILINE):
        found |= {f"{module}.{name}" for name in names.split(", ")}
    quoted = set(re.findall(r'[`"](\w+)[`"(]', manual)) | set(re.findall(r"^::: .*\.(\w+)$", manual, re.MULTILINE))
    for path in re.findall(r"(?:`|= )(bilt_mm(?:\.\w+)+)", manual):
        value = pkgutil.resolve_name(path)
        if inspect.ismodule(value):
            found |= {f"{path}.{name}" for name in _documented(value) if name in quoted}
        else:
            found.add(path)
    for section in manual.split("\n## "):
        if "imported from" in section:
            continue
        for path, pattern in re.findall(r'^::: (.+)(?:\n .*filters: \["(.+)"\])?', section, re.MULTILINE):
            found |= {name for name in _with_members(path) if re.search(pattern, name)}
    return sorted(found)


def _with_members(path):
    value = pkgutil.resolve_name(path)
    found = set() if inspect.ismodule(value) else {path}
    if inspect.ismodule(value) or inspect.isclass(value):
        found = found.union(*(_with_members(f"{path}.{name}") for name in _documented(value)))
    return found


def _documented(owner):
    """The members of a module or a class that the reference shows: its own, with a docstring."""
    if hasattr(owner, "__all__"):
        return owner.__all__
    module = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    found = []
    for name in vars(owner):
        value = getattr(owner, name, None)
        is_own = isinstance(value, property | cached_property) or getattr(value, "__module__", None) == module
        if is_own and value.__doc__ and not name.startswith("_"):
            found.append(name)
    return found


def _types(text):
    """By registry: our types that occur in ``text``, with their arguments."""
    words = set(re.findall(r"\w+", text))
    return {
        registry: {
            name: arguments(kind)
            for name, kind in getattr(mmpretrain.registry, registry).module_dict.items()
            if name in words and getattr(kind, "__module__", "").startswith("bilt_mm.")
        }
        for registry in REGISTRIES
    }


def _surface(checkout):
    manual = "\n## ".join(page.read_text("utf-8") for page in [checkout / "README.md", *checkout.glob("docs/*.md")])
    configs = sorted(checkout.glob("configs/**/*.py"))
    names = [path.relative_to(checkout / "configs").with_suffix("").as_posix() for path in configs]
    return {
        "names": {path: arguments(pkgutil.resolve_name(path)) for path in _python_names(manual)},
        # The manual's page of commands is their help.
        "flags": {command: flags(command) for command in _parser_behind_help()._actions[-1].choices},
        "types": _types(manual + "".join(path.read_text("utf-8") for path in configs)),
        "configs": {name: settings_digest(name) for name in names if not name.startswith("_base_")},
    }


if __name__ == "__main__":
    print(json.dumps(_surface(Path(sys.argv[1]))))
