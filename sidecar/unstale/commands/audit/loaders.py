"""The application's function that an audit calls. No message quotes what it raised."""

import asyncio
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from unstale.commands.audit.compare import LoaderError
from unstale.errors import InputError


def find(loader: str) -> Callable[[str], Any]:
    """Imports `module:function`, from the current directory too. Raises InputError."""
    module, _, name = (part.strip() for part in loader.partition(":"))
    if not all(word.isidentifier() for word in f"{module}.{name}".split(".")):
        raise InputError("--loader: write module:function, such as bank.audit:load")
    sys.path.insert(0, str(Path.cwd()))
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        remedy = "name it without .py, from this directory, or install it beside unstale"
        raise InputError(f"--loader: there is no module {error.name}; {remedy}") from None
    except (Exception, SystemExit) as error:
        remedy = f"run python -c 'import {module}' to see why"
        raise InputError(f"--loader: importing {module} {_raised(error)}; {remedy}") from None
    try:
        function: Any = reduce(getattr, name.split("."), imported)
        inspect.signature(function).bind("key")
    except AttributeError:
        raise InputError(f"--loader: {module} has no {name}; check the spelling") from None
    except (TypeError, ValueError):
        raise InputError(f"--loader: {name} must be a function of one argument, the key") from None
    return function  # type: ignore[no-any-return]


@contextmanager
def calling(function: Callable[[str], Any]) -> Iterator[Callable[[str], object]]:
    """Gives it as a plain function, even if it is async, that raises only LoaderError."""

    def load(key: str) -> object:
        try:
            value = function(key)
            return runner.run(value) if inspect.iscoroutine(value) else value
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            raise LoaderError(_raised(error)) from None

    runner = asyncio.Runner()  # One loop for all calls, since a pool belongs to its loop.
    try:
        yield load
    finally:
        runner.close()


def _raised(error: BaseException) -> str:
    """Without its message, which may quote a row or a password."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    theirs = [
        f" at {Path(file).relative_to(Path.cwd())}, line {line}"
        for file, line in places
        if Path(file).is_relative_to(Path.cwd()) and "site-packages" not in file
    ]
    return f"raised {type(error).__name__}{theirs[-1] if theirs else ''}"
