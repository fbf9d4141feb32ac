"""A tree is one version of the source: a release from git's history, or today's checkout.

Two versions of a package cannot share a process. The tests therefore run the same programs, those
of `programs/`, in a process for each tree, and compare what happens.
"""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from stack import ROOT
from stack.daemons import environment

FILES = Path(__file__).parent / "files"
_LAUNCH = Path(__file__).parent / "programs" / "launch.py"


class Tree:
    def __init__(self, root, import_paths=()):
        self.root = root
        self.variables = {"PYTHONPATH": os.pathsep.join(map(str, import_paths))}
        self._process = None

    def command_line(self, *arguments):
        """Gives the command line that runs this tree's `unstale`, which also needs `variables`."""
        return [sys.executable, str(_LAUNCH), str(self.root), *arguments]

    @contextmanager
    def answering(self):
        """Starts the one process that answers every `call`, because each start costs a second."""
        with subprocess.Popen(
            self.command_line(),
            env=environment(self.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as self._process:
            try:
                yield self
            finally:
                self._process.kill()

    def call(self, function, *arguments, **keywords):
        """Calls a function of `programs/`, such as `application.token`, on this tree's package."""
        request = json.dumps([function, arguments, keywords], default=str)
        print(request, file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline() or '{"error": "Its process exited."}')
        if "error" in answer:
            pytest.fail(f"{function} failed in {self.root}:\n{answer['error']}", pytrace=False)
        return answer["result"]

    def unstale(self, *arguments, **variables):
        """Runs a command to its end, and returns its `status`, `stdout` and `stderr`."""
        return self.call("probe.run_command", arguments, variables)

    def report(self, *arguments, **variables):
        """Runs a command that must succeed, and returns what it prints for `--json`."""
        done = self.unstale(*arguments, "--json", **variables)
        assert done["status"] == 0, done
        return json.loads(done["stdout"])

    def text(self, path):
        return (self.root / path).read_text(encoding="utf-8")

    @cached_property
    def manual(self):
        return "\n".join(self.text(page) for page in sorted(self.root.glob("docs/*.md")))

    def examples(self, language):
        """Returns the manual's code blocks in this language."""
        return re.findall(rf"^ *```{language}\n(.*?)^ *```$", self.manual, re.DOTALL | re.MULTILINE)

    @cached_property
    def vectors(self):
        """In the file, `<3*a>` stands for `aaa`."""
        text = self.text("schemas/vectors.json")
        return json.loads(re.sub(r"<(\d+)\*(.)>", lambda run: run[2] * int(run[1]), text))


def extract(commit, folder):
    """Unpacks a release into an empty folder, and returns its tree."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"These tests need the release {commit} from git's history. In a shallow clone, run "
            f"`git fetch --unshallow`. Git said: {archive.stderr.decode().strip()}",
            pytrace=False,
        )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # It came with 3.11.4.
        files.extractall(folder)
    import_paths = [folder / "metadata"]
    for path in folder.rglob("pyproject.toml"):
        declared = tomllib.loads(path.read_text(encoding="utf-8"))
        packages = declared["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        import_paths += [(path.parent / package).parent for package in packages]
        _write_metadata(declared["project"], folder / "metadata")
    return Tree(folder, import_paths)


def _write_metadata(project, folder):
    """Writes what pip would, so that the release finds its own entry point instead of today's."""
    name, version = project["name"], project["version"]
    info = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    scripts = [f"{script} = {target}" for script, target in project.get("scripts", {}).items()]
    (info / "entry_points.txt").write_text("\n".join(["[console_scripts]", *scripts]))
