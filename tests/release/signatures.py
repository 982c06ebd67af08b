"""The parameters of every public function, class and method, in a form that can be stored and compared."""

import importlib
import inspect

MODULES = ["", ".distributed", ".errors", ".fft", ".linalg", ".nn", ".random", ".special", ".tape", ".testing"]


def parameters_of(function):
    """`[name, kind, default]` for each parameter. The default is its repr, or None if there is none."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, None if p.default is p.empty else _shown(p.default)] for p in parameters]


def _shown(default):
    return "<object>" if " at 0x" in repr(default) else repr(default)


def find(path):
    """The object at a path such as "nn.relu" or "GradientTape.gradient"."""
    found = importlib.import_module("unified_api")
    for name in path.split("."):
        found = getattr(found, name)
    return found


def breaks(released, present):
    """How a call that fitted the `released` parameters could fail on the `present` ones, or mean something else."""
    now = {name: (at, kind, default) for at, (name, kind, default) in enumerate(present)}
    kinds, matched = [kind for _, kind, _ in present], set()
    for at, (name, kind, default) in enumerate(released):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
            continue
        if kind == "POSITIONAL_ONLY" and at < len(present):
            name = present[at][0]
        if name not in now:
            yield f"{name} is gone"
            continue
        matched.add(name)
        at_now, kind_now, default_now = now[name]
        if kind_now not in (kind, "POSITIONAL_OR_KEYWORD") or (kind != "KEYWORD_ONLY" and at_now != at):
            yield f"{name} has moved"
        if default is not None and default_now != default:
            yield f"the default of {name} has changed"
    for name, kind, default in present:
        if name not in matched and default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and has no default"
