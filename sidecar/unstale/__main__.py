"""Runs the command as `python -m unstale`. `unstale-cache` ships this file, but no command."""

import sys
from importlib.util import find_spec

if find_spec("unstale.commands") is None:
    sys.exit(
        "error: the command needs the whole distribution, and unstale-cache has only the library; "
        "uninstall unstale-cache, and then install unstale from its repository"
    )

from unstale.commands import main

main(prog_name="unstale")
