"""Finds the syntax tree of a function, and makes sure that it is the one which the loaded code was compiled from."""

from __future__ import annotations
import __future__

import ast
import copy
import dis
import linecache
from collections.abc import Container, Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from unified_api.core.caches import cached

Definition: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# Whether these appear depends on more than the function's own text: on what its module imports, above all.
_INCIDENTAL = ("NOP", "NOT_TAKEN", "PUSH_NULL", "EXTENDED_ARG", "RESUME", "JUMP", "PRECALL", "COPY_FREE", "MAKE_CELL")
_TELLING = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_CONST", "LOAD_SMALL_INT", "BINARY", "COMPARE", "UNARY")
_JUMPS = frozenset(dis.hasjrel)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def compiled(definition: Definition, like: CodeType, imported: Iterable[str] = ()) -> CodeType:
    """The code of a definition, as if it stood where `like` was defined: in that class, and with those free names."""
    path = like.co_qualname.split(".")
    classes = [name for name, after in zip(path, path[1:], strict=False) if "<locals>" not in (name, after)]  # noqa: RUF007
    owner = next((name for name in reversed(classes) if name.isidentifier()), None)
    free = [name for name in like.co_freevars if name != "__class__" or owner is None]
    bound = owner or getattr(definition, "name", None)
    lines = [f"def outer({', '.join(free)}):", f" global {bound}" if bound and bound not in free else " pass"]
    module = ast.parse("\n".join([*lines, f" class {owner}: pass" if owner else " pass"]))
    holder: Any = module.body[0].body[-1] if owner else module.body[0]  # type: ignore[attr-defined]
    holder.body[-1] = (
        ast.copy_location(ast.Expr(definition), definition) if type(definition) is ast.Lambda else definition
    )
    module.body += ast.parse("".join([f"import {name}\n" for name in imported if name.isidentifier()])).body
    flags = like.co_flags & __future__.annotations.compiler_flag
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3 if owner else 2):
        code = next(x for x in code.co_consts if isinstance(x, CodeType))
    return code


def _step(code: CodeType, step: dis.Instruction) -> tuple[Any, ...]:
    """What an instruction does, and where in the text."""
    name, where = step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), step.positions or dis.Positions()
    value = code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval
    if step.opcode in _JUMPS or isinstance(value, CodeType) or (type(value) is str and "<locals>" in value):
        value = None
    # How Python compiles a method call moves the end of the name before the dot, and the names of the keywords.
    place = where[::2] if name == "LOAD_GLOBAL" else None if type(value) is tuple else where[1::2]
    return (
        "LOAD_FAST" if name.startswith("LOAD_FAST") else name,
        value if type(value) is frozenset else repr(value),
        place,
    )


def _steps(code: CodeType, skipped: Container[int | None] = ()) -> set[Any]:
    return {
        _step(part, step)
        for part in codes_in(code)
        for step in dis.get_instructions(part)
        if not step.opname.startswith(_INCIDENTAL) and step.positions and step.positions.end_col_offset
        if step.positions.end_lineno not in skipped
    }


def _outline(code: CodeType) -> list[Any]:
    return [
        (part.co_code, part.co_names, part.co_varnames, [repr(x) for x in part.co_consts if type(x) is not CodeType])
        for part in codes_in(code)
    ]


def _is_source_of(definition: Definition, code: CodeType, namespace: dict[str, Any]) -> bool:
    # With the imports guessed right the bytes are equal, and comparing those takes a tenth of the time.
    modules = {name for part in codes_in(code) for name in part.co_names if type(namespace.get(name)) is ModuleType}
    again = compiled(definition, code, modules)
    if _outline(again) == _outline(code):
        return True
    if any("@pytest_ar" in x.co_names for x in codes_in(code)):
        # pytest has put code of its own in place of each assert. The names and the numbers elsewhere must agree.
        asserts = [x for x in ast.walk(definition) if isinstance(x, ast.Assert)]
        skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or x.lineno) + 1)}
        told = [
            {x for x in _steps(one, skipped) if x[0].startswith(_TELLING) and x[1] != "None"} for one in (again, code)
        ]
        return told[0] <= told[1]
    return _parameters(again) == _parameters(code) and _steps(again) == _steps(code)


def _parameters(code: CodeType) -> tuple[str, ...]:
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]


def _parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


_parsed_file = cached(4)(_parsed)


def _candidates(code: CodeType, lines: list[str]) -> Iterator[Definition]:
    """First from the function's own lines, since a file of SciPy's takes a tenth of a second to parse."""
    first = code.co_firstlineno
    if code.co_name != "<lambda>" and 0 < first <= len(lines):
        last = max([first, *[x[1] or 0 for part in codes_in(code) for x in part.co_positions()]])
        above = "\n" * (first - 2) + "if 1:\n" if lines[first - 1][:1].isspace() else "\n" * (first - 1)
        yield from _starting_there(code, _parsed(above + "".join(lines[first - 1 : last])))
    yield from map(copy.deepcopy, _starting_there(code, _parsed_file("".join(lines))))


def _starting_there(code: CodeType, tree: ast.AST | None) -> Iterator[Definition]:
    line, waiting = code.co_firstlineno, [tree] if tree else []
    while waiting:
        node = waiting.pop()
        start = min([getattr(x, "lineno", 0) for x in (node, *getattr(node, "decorator_list", ()))])
        if isinstance(node, Definition) and start == line and getattr(node, "name", "<lambda>") == code.co_name:
            yield node
        if start <= line <= getattr(node, "end_lineno", line):
            waiting += ast.iter_child_nodes(node)


def definition_of(code: CodeType, namespace: dict[str, Any]) -> Definition | None:
    """Without its decorators and defaults, which have been evaluated. None if the source is missing or has changed."""
    for is_retry in (False, True):
        if is_retry:
            linecache.checkcache(code.co_filename)
        lines = linecache.getlines(code.co_filename, namespace)
        for definition in _candidates(code, lines):
            _strip(definition)
            try:
                if _is_source_of(definition, code, namespace):
                    return definition
            except SyntaxError:
                continue
    return None


def _strip(definition: Definition) -> None:
    arguments = definition.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.iter_child_nodes(arguments):
        argument.annotation = None  # type: ignore[attr-defined]
    if not isinstance(definition, ast.Lambda):
        definition.decorator_list, definition.returns = [], None
        vars(definition).update(type_params=[])
