"""Every public function has a docstring that names its arguments, and an example that gives what it shows."""

import doctest
import enum
import importlib
import inspect
import pkgutil
import re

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
            # The members of a mirror have NumPy's and SciPy's own docstrings.
            if not test.name.startswith(("unified_api.numpy.", "unified_api.scipy.")):
                runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)
    assert runner.tries, "the module's examples were not found"


PUBLIC_MODULES = ["", ".distributed", ".fft", ".linalg", ".nn", ".random", ".special", ".testing"]
# These are how the layers talk to one another. Of their members, only those that docs/ shows are public.
LOW_LEVEL = {
    *("AbstractContext", "AbstractFunction", "AbstractOperation", "AbstractTensorHandle"),
    *("ImmediateContext", "TracingContext"),
}
# A subclass writes these, and the library calls them.
HOOKS = {
    *("copy_tensor_from_device", "copy_tensor_to_device", "delete_device", "execute", "pack"),
    *("shall_pin_to_this_device", "summarize"),
}
WITHOUT_EXAMPLE = {
    # These take a page, in docs/devices.md.
    *("CustomDevice", "CustomDevice.unregister", "CustomDevice.unwrap", "CustomDevice.wrap"),
    # These need several processes.
    *("distributed.initialize", "distributed.shutdown"),
    "CheckpointReader.close",
}


def public_callables():
    """By name, each public function and class, and the public methods that those classes define."""
    for suffix in PUBLIC_MODULES:
        module = importlib.import_module(f"unified_api{suffix}")
        for name in module.__all__:
            value, path = getattr(module, name), f"{suffix}.{name}".lstrip(".")
            if callable(value) and name not in LOW_LEVEL and not isinstance(value, enum.EnumType):
                yield path, value
                for member, method in vars(value).items() if inspect.isclass(value) else ():
                    if inspect.isfunction(method) and not member.startswith("_"):
                        yield f"{path}.{member}", method


def test_docstrings_name_the_arguments():
    lacking = {}
    for path, value in public_callables():
        words = set(
            re.findall(r"\w+", re.sub(r"^ *(>>>|\.\.\.) .*", "", inspect.getdoc(value) or "", flags=re.MULTILINE))
        )
        # Tensor's docstring speaks for the `out` of all its methods.
        names = set(inspect.signature(value).parameters) - {"self", *(["out"] if path.startswith("Tensor.") else [])}
        if not words or names - words:
            lacking[path] = sorted(names - words)
    assert lacking == {}


def test_docstrings_have_examples():
    """A method may lean on the example of its class, if that calls it."""
    docs = {path: inspect.getdoc(value) or "" for path, value in public_callables()}

    def has_example(path):
        owner, _, name = path.rpartition(".")
        return ">>> " in docs[path] or name in HOOKS or f".{name}(" in docs.get(owner, "").partition(">>> ")[2]

    assert len(docs) > 300
    assert {path for path in docs if not has_example(path)} - WITHOUT_EXAMPLE == set()
