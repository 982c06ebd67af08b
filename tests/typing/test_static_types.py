"""What a type checker and an editor, which never run the library, make of it."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import unified_api as ua
from tests.typing import user_program

ROOT = Path(__file__).parents[2]
# Reading JAX would be most of the time, and no type of the program is JAX's.
CONFIGURATION = """
[mypy]
strict = True
follow_imports = silent
[mypy-jax.*,jaxlib.*,scipy.*,fsspec.*,safetensors.*,opt_einsum.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_mypy_finds_each_planted_mistake_and_nothing_else(tmp_path):
    source = Path(user_program.__file__).read_text(encoding="utf-8")
    (tmp_path / "program.py").write_text(source, encoding="utf-8")
    (tmp_path / "mypy.ini").write_text(CONFIGURATION, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--cache-dir", str(ROOT / ".mypy_cache" / "user"), "program.py"]
    environment = {**os.environ, "MYPYPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    found = re.findall(r"^(.*:\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    planted = [
        (f"program.py:{number}", line.partition("  # error: ")[2])
        for number, line in enumerate(source.splitlines(), 1)
        if "  # error: " in line
    ]
    assert len(planted) > 10
    assert found == planted, done.stdout + done.stderr


def test_the_rest_of_that_program_is_correct():
    assert 0 < user_program.correct() < 100


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Workers that share Jedi's cache read one another's half-written files."""
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path_factory.getbasetemp() / "jedi"))


def completions(code):
    project, environment = jedi.Project(ROOT), jedi.InterpreterEnvironment()
    script = jedi.Script(f"import unified_api as ua\n{code}", project=project, environment=environment)
    return {completion.name: completion for completion in script.complete()}


@pytest.mark.parametrize(
    ("code", "kind"),
    [("ua.exp(1.0).", ua.Tensor), ("(ua.ones(2) * 2).", ua.Tensor), ("ua.Variable(1.0).", ua.Variable)],
)
def test_an_editor_completes_every_member(code, kind):
    assert {name for name in dir(kind) if not name.startswith("_")} - set(completions(code)) == set()


@pytest.mark.parametrize("path", ["ua", "ua.fft", "ua.linalg", "ua.nn", "ua.random", "ua.special", "ua.Variable"])
def test_an_editor_shows_every_docstring(path):
    owner, offered, shown, expected = eval(path), completions(f"{path}."), {}, {}
    for name, function in inspect.getmembers(owner, inspect.isfunction):
        if not name.startswith("_"):
            # An alias has the docstring of what it stands for.
            text = offered[name].docstring(raw=True) or offered[name].infer()[0].docstring(raw=True)
            shown[name], expected[name] = text.partition("\n")[0], function.__doc__.partition("\n")[0]
    assert len(shown) > 10 and shown == expected
