"""Describes the public surface of whichever tree it runs in. It knows no internal module.

A description maps the name of each part to its facts. A part with the fact `required_by` is one
that the users of another part must supply, such as an argument without a default.
"""

import dataclasses
import importlib
import inspect
import re
import typing
from functools import cache
from importlib.metadata import entry_points

import click
from click.testing import CliRunner

_MODULES = ("unstale", "unstale.outbox", "unstale.prometheus", "unstale.aws")
_SPECIAL_METHODS = ("__call__", "__enter__", "__exit__", "__aenter__", "__aexit__")
_VARIABLE_IN_HELP = re.compile(r"\[(UNSTALE_\w+)(?:; default (.*))?\]")


def python():
    """Describes the exports, with their members and arguments."""
    exports = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, _MODULES)
        for name in module.__all__
    }
    parts = {}
    for name, export in exports.items():
        if inspect.isclass(export):
            parts |= _class(name, export, exports)
        else:
            parts |= _function(name, export) if callable(export) else {name: {}}
    return parts


def _class(name, kind, exports):
    parts = {name: {"kind": "class"}}
    for base in kind.__mro__[1:]:
        if base.__module__ == "builtins" or base in exports.values():
            parts[f"{name} is a {base.__name__}"] = {}
    if issubclass(kind, BaseException):
        return parts
    is_protocol = typing.Protocol in kind.__bases__
    if not is_protocol:
        parts |= _arguments(name, inspect.signature(kind).parameters.values(), kind.__init__)
    if issubclass(kind, tuple):
        parts[name]["length"] = len(kind._fields)  # Programs may unpack a named tuple.
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for member in {*dir(kind), *(field.name for field in fields)}:
        if member.startswith("_") and member not in _SPECIAL_METHODS:
            continue
        path = f"{name}.{member}"
        if inspect.isfunction(inspect.getattr_static(kind, member, None)):
            parts |= _function(path, getattr(kind, member), is_method=True)
        else:
            parts[path] = {}
        if is_protocol:  # Users write the classes that implement a protocol.
            parts[path]["required_by"] = name
    return parts


def _function(name, function, *, is_method=False):
    parts = {name: {"kind": "coroutine" if inspect.iscoroutinefunction(function) else "function"}}
    if name.endswith("exit__"):  # Only Python itself calls these.
        return parts
    parameters = list(inspect.signature(function).parameters.values())
    return parts | _arguments(name, parameters[is_method:], function)


def _arguments(owner, parameters, function):
    parts = {}
    for position, each in enumerate(parameters):
        if each.kind is each.VAR_POSITIONAL:
            parts[f"{owner}(*)"] = {"position": position}
        elif each.kind is each.VAR_KEYWORD:
            options = _unpacked(each.annotation, function) or ["**"]
            parts |= {f"{owner}({option})": {"optional": True} for option in options}
        else:
            if each.default is each.empty:
                facts = {"required_by": owner}
            else:
                facts = {"optional": True, "default": _spelled(each.default)}
            if each.kind is not each.KEYWORD_ONLY:
                facts["position"] = position
            label = position if each.kind is each.POSITIONAL_ONLY else each.name
            parts[f"{owner}({label})"] = facts
    return parts


def _unpacked(annotation, function):
    """Returns the keywords that `**options: Unpack[SomeTypedDict]` stands for."""
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return []
    return list(typing.get_args(annotation)[0].__annotations__)


def _spelled(default):
    """Spells a default without its address or its module, since neither of them lasts."""
    if default is None or isinstance(default, str | bytes | int | float | tuple):
        return repr(default)
    return getattr(default, "__name__", type(default).__name__)


@cache
def _main():
    return entry_points(group="console_scripts")["unstale"].load()


def commands():
    """Describes the commands, with their flags and arguments, and the variable of each flag."""
    return _command("unstale", _main(), None)


def _command(name, command, parent):
    context = click.Context(command, parent, **command.context_settings)
    parts, position = {name: {}}, 0
    for parameter in command.get_params(context):
        known = parameter.to_info_dict()
        facts = {fact: known.get(fact) for fact in ("is_flag", "nargs", "multiple")}
        facts |= {"type": known["type"]["name"], "default": _spelled(known["default"])}
        facts |= {"required_by": name} if parameter.required else {"optional": True}
        if setting := _VARIABLE_IN_HELP.search(known.get("help") or ""):
            facts |= {"variable": setting[1], "variable's default": setting[2]}
        if isinstance(parameter, click.Argument):
            position += 1
            labels = [f"argument {position}"]
        else:
            labels = [*parameter.opts, *parameter.secondary_opts]
        for label in labels:
            parts[f"{name} {label}"] = facts
            parts |= {f"{name} {label} {choice}": {} for choice in known["type"].get("choices", ())}
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            parts |= _command(f"{name} {each}", command.get_command(context, each), context)
    return parts


def run_command(arguments, variables):
    done = CliRunner().invoke(_main(), arguments, env=variables, catch_exceptions=False)
    return {"status": done.exit_code, "stdout": done.stdout, "stderr": done.stderr}


def library_metrics():
    """Returns the scrape of an observer that has seen one observation of each kind."""
    from prometheus_client import CollectorRegistry, generate_latest

    from unstale import Observation
    from unstale.prometheus import PrometheusObserver

    observer = PrometheusObserver(registry := CollectorRegistry())
    for kind in typing.get_args(typing.get_type_hints(Observation)["kind"]):
        observer(Observation(kind, "a template", kind))
    return generate_latest(registry).decode()
