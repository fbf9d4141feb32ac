"""Runs one tree's package: `launch.py ROOT [ARGUMENT]...`.

With arguments it is `python -m unstale`. Without any, it reads calls of the functions in this
folder from standard input, and answers each with a line of JSON.
"""

import importlib
import json
import runpy
import sys
import traceback
from pathlib import Path

import unstale  # noqa: F401 - The check below looks at where it came from.


def require_package_from(root):
    """Without this check, a wrong import path would compare today's code with itself, and pass."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None)
        if name.startswith("unstale") and file and not Path(file).resolve().is_relative_to(root):
            raise ImportError(f"{name} was imported from {file}, which is outside {root}.")


def answer_calls(root):
    answers, sys.stdout = sys.stdout, sys.stderr  # A stray print must not pass for an answer.
    for line in sys.stdin:
        name, arguments, keywords = json.loads(line)
        module, function = name.split(".")
        try:
            result = getattr(importlib.import_module(module), function)(*arguments, **keywords)
            require_package_from(root)
            answer = json.dumps({"result": result})
        except Exception:
            answer = json.dumps({"error": traceback.format_exc()})
        print(answer, file=answers, flush=True)


if __name__ == "__main__":
    tree = Path(sys.argv.pop(1)).resolve()
    if sys.argv[1:]:
        require_package_from(tree)
        runpy.run_module("unstale", run_name="__main__")
    else:
        answer_calls(tree)
