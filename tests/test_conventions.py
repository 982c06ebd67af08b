"""What holds for all of the library's source."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = {path.resolve() for folder in ("unified_api", "backends", "tape") for path in (ROOT / folder).rglob("*.py")}
# Python documents these despite their underscore, and fsspec's caches are read only by `_fetch`.
PUBLIC_ELSEWHERE = {"_getframe", "_replace", "_asdict", "_fields", "_make", "_fetch"}
# To follow NumPy's and SciPy's own code, the library must reach these of theirs.
FOLLOWED = {
    *("_CopyMode", "_implementation", "_ufuncs"),
    *("_argcheck", "_get_support", "_open_support_mask", "_parse_args", "_support_mask"),
}


def is_private(name):
    return name.startswith("_") and not name.endswith("_") and name not in PUBLIC_ELSEWHERE | FOLLOWED


def is_own_object(node):
    """`self`, `cls` or `super()`: a class may use what it inherits."""
    return ast.unparse(node) in ("self", "cls", "super()")


def foreign_private_names(source):
    """The underscore names that a module imports, or reaches on other objects, and does not define."""
    defined, used = set(), []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ClassDef(body=body):
                for member in body:
                    targets = getattr(member, "targets", [getattr(member, "target", member)])
                    defined.update(getattr(target, "name", None) or getattr(target, "id", "") for target in targets)
            case ast.Attribute(value=owner, attr=name, ctx=ast.Store()) if is_own_object(owner):
                defined.add(name)
            case ast.Attribute(value=owner, attr=name) if not is_own_object(owner):
                used.append(name)
            case ast.Call(func=ast.Name("getattr" | "setattr" | "hasattr"), args=[owner, ast.Constant(str(name)), *_]):
                used += [] if is_own_object(owner) else [name]
            case ast.ImportFrom(module=module, names=names):
                used += [f"{part} (imported)" for part in (*(module or "").split("."), *(x.name for x in names))]
            case ast.Import(names=names):
                used += [f"{part} (imported)" for alias in names for part in alias.name.split(".")]
    return sorted({name for name in used if is_private(name.split(" ")[0]) and name not in defined})


def test_no_module_uses_the_underscore_names_of_another():
    found = {str(path.relative_to(ROOT.resolve())): foreign_private_names(path.read_text("utf-8")) for path in SOURCES}
    assert len(found) > 100
    assert not "\n".join(f"{path}: {names}" for path, names in sorted(found.items()) if names)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tape._sources", ["_sources"]),
        ("tape._sources = []", ["_sources"]),
        ("getattr(device, '_place', None)", ["_place"]),
        ("def _check(): other._check()", ["_check"]),
        ("from a import _b", ["_b (imported)"]),
        ("import jax._src.core", ["_src (imported)"]),
        ("class A:\n  _n: int = 0\n  def _f(self, a): self._x = a._x + a._n + a._f() + self._inherited", []),
    ],
)
def test_each_way_to_reach_one_is_seen(source, expected):
    assert foreign_private_names(source) == expected
