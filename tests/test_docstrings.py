"""The examples in docstrings run, and give what they show."""

import doctest
import importlib
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua

MODULES = ["unified_api", *sorted({found.name for found in pkgutil.walk_packages(ua.__path__, "unified_api.")})]


def has_examples(name):
    with open(importlib.util.find_spec(name).origin, encoding="utf-8") as source:
        return ">>> " in source.read()


@pytest.mark.parametrize("name", list(filter(has_examples, MODULES)))
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    # Four decimals, since the last digits differ between machines. No name of the module itself is in scope.
    with np.printoptions(precision=4, suppress=True):
        for test in doctest.DocTestFinder().find(
            importlib.import_module(name), globs={"ua": ua, "np": np, "jax": jax, "jnp": jnp}
        ):
            runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries, "the module's examples were not found"
