"""What programs, configs and scripts can be written against, as plain data."""

import argparse
import ast
import importlib
import inspect
import pkgutil

import mmpretrain.registry

import bilt_mm
from bilt_mm.apis.configs import shipped_configs
from bilt_mm.cli import COMMANDS

REGISTRIES = ("MODELS", "DATASETS", "TRANSFORMS", "METRICS", "HOOKS", "OPTIM_WRAPPERS")


def names():
    """By module: each name without an underscore that it defines or exports, with its arguments and members."""
    found = [info.name for info in pkgutil.walk_packages(bilt_mm.__path__, "bilt_mm.") if "__" not in info.name]
    modules = map(importlib.import_module, ["bilt_mm", *found])
    return {module.__name__: {name: _described(getattr(module, name)) for name in _own(module)} for module in modules}


def arguments(function):
    """Name, kind and default of each parameter. A default that is not plain data is "..."."""
    parameters = inspect.signature(function).parameters.values()
    return [[parameter.name, parameter.kind.name, _default(parameter)] for parameter in parameters]


def flags(commands=COMMANDS):
    """By command: the nargs and choices of each flag, and of each positional argument under its position."""
    found = {}
    for command in commands:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"bilt_mm.cli.{command.replace('-', '_')}").add_arguments(parser)
        positionals = [action for action in parser._actions if not action.option_strings]
        found[command] = {
            flag: {"nargs": action.nargs, "choices": action.choices and list(action.choices)}
            for action in parser._actions
            for flag in action.option_strings or [str(positionals.index(action))]
        }
    return found


def registered():
    """The types that a config can name, and the configs that it can inherit."""
    types = {
        registry: sorted(
            name
            for name, kind in getattr(mmpretrain.registry, registry).module_dict.items()
            if getattr(kind, "__module__", "").startswith("bilt_mm.") and "benchmark.runs" not in kind.__module__
        )
        for registry in REGISTRIES
    }
    folder = shipped_configs()
    return {**types, "configs": sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.py"))}


def _own(module):
    own = list(getattr(module, "__all__", []))
    for statement in ast.parse(inspect.getsource(module)).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            own.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            own += [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [name for name in own if name == "__version__" or not name.startswith("_")]


def _described(value):
    if not getattr(value, "__module__", "").startswith("bilt_mm"):
        return {}
    if inspect.isfunction(value):
        return {"arguments": arguments(value)}
    if not inspect.isclass(value):
        return {}
    ours = [base for base in value.__mro__ if base.__module__.startswith("bilt_mm")]
    members = {name for base in ours for name in vars(base) if name in ("__init__", "__call__") or name[0] != "_"}
    return {"members": {name: _described_member(getattr(value, name)) for name in sorted(members)}}


def _described_member(member):
    is_ours = inspect.isroutine(member) and (getattr(member, "__module__", "") or "").startswith("bilt_mm")
    return {"arguments": arguments(member)} if is_ours else {}


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return repr(parameter.default) if isinstance(parameter.default, int | float | str | tuple | None) else "..."
