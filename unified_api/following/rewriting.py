"""Compiles a function again with its calls, operators, attributes and subscripts going through `hooks`.

    y[i] = g(a.b * c)      becomes      hooks.target(y)[i] = hooks.follow(g)(hooks.mul(hooks.attribute(a, "b"), c))

The file's name and the lines stay, so tracebacks and `explain` show the original. The hooks are a constant of the new
code, and so need no name in its module.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Callable, Container, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeVar

from unified_api.core.caches import Cache
from unified_api.following.memos import COMPARING, KeptValues, name_of
from unified_api.following.sources import codes_in, compiled, definition_of

_Node = TypeVar("_Node", bound=ast.AST)
_PLACEHOLDER = "\0hooks"
_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.MatMult: "matmul", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift", ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le",
    ast.Gt: "gt", ast.GtE: "ge", ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert",
}  # fmt: skip
_LOAD = ast.Load()
# By the id of rewritten code: that code, which keeps the id its own, and the original.
_written: Cache[tuple[CodeType, CodeType]] = Cache(16384)
_NAMED = (ast.Name, ast.Attribute, ast.Subscript, ast.Call)
# These never give a real ndarray that has a shadow.
_NEW_VALUES = (ast.Constant, ast.Compare, ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.JoinedStr)


def _at(place: Any, node: _Node) -> _Node:
    made: Any = node
    made.lineno, made.end_lineno = place.lineno, place.end_lineno
    made.col_offset, made.end_col_offset = place.col_offset, place.end_col_offset
    return node


def _hook(place: Any, name: str, *arguments: ast.expr) -> ast.Call:
    # Python puts a method call on the line where the method's name ends, so that is made the first line.
    start = ast.Pass(lineno=place.lineno, end_lineno=place.lineno, col_offset=place.col_offset)
    start.end_col_offset = place.col_offset
    method = _at(start, ast.Attribute(_at(start, ast.Constant(_PLACEHOLDER)), name, _LOAD))
    return _at(place, ast.Call(method, list(arguments), []))


def _current(node: ast.expr) -> ast.expr:
    return node if isinstance(node, _NEW_VALUES) else _hook(node, "current", node)


def _iterated(node: ast.expr) -> ast.expr:
    return node if isinstance(node, ast.Tuple | ast.List) else _hook(node, "iterated", node)


def _is_mangled(name: str) -> bool:
    return name.startswith("__") and not name.endswith("__")


def _complaint(node: ast.If) -> str | None:
    """What an `if` raises, if that is all it does; "" if it only warns; else None."""
    *before, last = node.body
    if not all(isinstance(x, ast.Assign) and isinstance(x.value, ast.Constant | ast.JoinedStr) for x in before):
        return None
    if isinstance(last, ast.Raise) and "Stop" not in ast.unparse(last).partition("(")[0]:
        return "; ".join(map(ast.unparse, node.body))
    return "" if isinstance(last, ast.Expr) and ast.unparse(last).startswith(("warnings.warn(", "warn(")) else None


def _guarded(test: ast.expr, usual: bool, complaint: str) -> ast.expr:
    """`test`, in which a traced part that alone would make it other than `usual` counts as that, and is checked."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test.operand = _guarded(test.operand, not usual, complaint)
    elif isinstance(test, ast.BoolOp):
        first = 0 if isinstance(test.op, ast.And) == usual or not complaint else -1
        test.values[first:] = [_guarded(x, usual, complaint) for x in test.values[first:]]
    else:
        return _hook(test, "guard", test, _at(test, ast.Constant(usual)), _at(test, ast.Constant(complaint)))
    return test


class _Rewriter(ast.NodeTransformer):
    def __init__(self, own_names: Container[str], kept: Callable[[], KeptValues]) -> None:
        self._own_names, self._kept, self._open_loops = own_names, kept, 0
        self._open_comparisons = 0

    def _recalling(self, operands: Sequence[ast.expr], *, if_renewed: bool = False) -> Callable[[ast.expr], ast.expr]:
        """What makes the callee of a comparison of these one that knows a hit in a cache, if it could be one."""
        is_open = len(operands) == 2 and not any(isinstance(x, ast.Constant | ast.Starred) for x in operands)
        is_kept = KeptValues.is_renewed if if_renewed else KeptValues.includes
        are_kept = [is_kept(self._kept(), x) for x in operands] if is_open else []
        if not any(are_kept):
            return lambda callee: callee
        return lambda callee: _hook(callee, "recalling", callee, *[_at(callee, ast.Constant(x)) for x in are_kept])

    def _is_own(self, node: ast.expr) -> bool:
        """Whether this is a call such as `ua.exp(x)`, or arithmetic on one. Those need no hook, and so lose no time."""
        if isinstance(node, ast.BinOp):
            return self._is_own(node.left) or self._is_own(node.right)
        if not isinstance(node, ast.Call):
            return False
        root = node.func
        while isinstance(root, ast.Attribute):
            root = root.value
        return isinstance(root, ast.Name) and root.id in self._own_names

    def visit_While(self, node: ast.While) -> ast.AST:
        self._open_loops += 1
        self.generic_visit(node)
        self._open_loops -= 1
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        complaint = None if self._open_loops else _complaint(node)  # raising may be the only way out of a loop
        self.generic_visit(node)
        if complaint is not None:
            node.test = _guarded(node.test, False, complaint)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if self._is_own(node):
            node.args, node.keywords = list(map(self.visit, node.args)), list(map(self.visit, node.keywords))
            return node
        recalling = self._recalling(node.args[:2] if name_of(node.func) in COMPARING else ())
        self.generic_visit(node)
        node.func = recalling(_hook(node.func, "follow", node.func))
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Where Python asks whether a name is true, it must ask the shadow."""
        is_named = isinstance(getattr(node, "test", None), _NAMED)
        super().generic_visit(node)
        if is_named:
            node.test = _current(node.test)  # type: ignore[attr-defined]
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        node.values = [_current(self.visit(x)) if isinstance(x, _NAMED) else self.visit(x) for x in node.values]
        return node

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        node.context_expr = _hook(node.context_expr, "entered", node.context_expr)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if self._is_own(node):
            return self.generic_visit(node)
        operands = (node.left, node.right)
        # As in `abs(x - self.last) < tolerance`.
        is_distance = self._open_comparisons and isinstance(node.op, ast.Sub)
        recalling = self._recalling(operands if is_distance else (), if_renewed=True)
        call = _hook(node, f"{_OPERATORS[type(node.op)]}_", self.visit(node.left), self.visit(node.right))
        call.func = recalling(call.func)
        if not all(isinstance(x, ast.Name) or type(getattr(x, "value", None)) in (int, float) for x in operands):
            return call
        if is_distance or not any(isinstance(x, ast.Name) for x in operands):
            return call
        # These can be evaluated twice. A tape finds the user's line sooner with no hook's frame in between.
        return _at(node, ast.IfExp(_hook(node, "are_simple", *operands), node, call))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not) and isinstance(node.operand, _NAMED):
            node.operand = _current(node.operand)
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return node
        return _hook(node, f"{_OPERATORS[type(node.op)]}_", node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        is_equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
        recalling = self._recalling([node.left, *node.comparators] if is_equality else ())
        self._open_comparisons += 1
        self.generic_visit(node)
        self._open_comparisons -= 1
        if len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
            call = _hook(node, f"{_OPERATORS[type(node.ops[0])]}_", node.left, node.comparators[0])
            call.func = recalling(call.func)
            return call
        if not any(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            node.left, node.comparators = _current(node.left), list(map(_current, node.comparators))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = self.visit(node.value)
        if _is_mangled(node.attr):
            return node
        name = _at(node, ast.Constant(node.attr))
        if isinstance(node.ctx, ast.Load):
            return _hook(node, "attribute", node.value, name)
        if isinstance(node.ctx, ast.Store):
            node.value = _hook(node, "holder", node.value, name)
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
        bounds = [self.visit(x) if x else _at(node, ast.Constant(None)) for x in (node.lower, node.upper, node.step)]
        return _hook(node, "slice_", *bounds)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            return _hook(node, "item", node.value, node.slice)
        if isinstance(node.ctx, ast.Store):
            node.value = _hook(node, "target", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, value = node.target, self.visit(node.value)
        if isinstance(target, ast.Name):
            old = _at(target, ast.Name(target.id, _LOAD))
            return _at(node, ast.Assign([target], _hook(node, f"i{_OPERATORS[type(node.op)]}_", old, value)))
        self.generic_visit(target)
        target.value, node.value = _hook(target, "updating", target.value), value
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if len(node.targets) == 1 and isinstance(node.targets[0], ast.Tuple | ast.List):
            node.value = _iterated(node.value)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = _iterated(node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        if isinstance(getattr(node, "ctx", _LOAD), ast.Load):
            node.value = _iterated(node.value)
        return node

    visit_YieldFrom = visit_Starred

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        node.value = _current(node.value)
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.type = _hook(node.type or node, "catching", *filter(None, [node.type]))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        returns, node.returns = node.returns, None
        self.generic_visit(node)
        node.returns = returns
        return node

    visit_AsyncFunctionDef = visit_FunctionDef


def _finished(code: CodeType, hooks: ModuleType, name: str) -> CodeType:
    def finish(x: Any) -> Any:
        if isinstance(x, CodeType):
            return _finished(x, hooks, name + x.co_qualname.removeprefix(code.co_qualname))
        return hooks if type(x) is str and x == _PLACEHOLDER else x

    return code.replace(co_consts=tuple(map(finish, code.co_consts)), co_qualname=name)


def is_rewritten(code: CodeType) -> bool:
    """No compiler makes a constant of a module."""
    return ModuleType in map(type, code.co_consts)


def _own_names(code: CodeType, namespace: dict[str, Any]) -> set[str]:
    """The global names by which the code knows this library."""
    codes, library = list(codes_in(code)), sys.modules[__name__.partition(".")[0]]
    names = {name for part in codes for name in part.co_names if namespace.get(name) is library}
    return names.difference(*[(*part.co_varnames, *part.co_cellvars, *part.co_freevars) for part in codes])


def rewritten(code: CodeType, namespace: dict[str, Any], hooks: ModuleType) -> CodeType | None:
    """None if the function has no source that can be trusted."""
    if is_rewritten(code):
        return code
    try:
        definition = definition_of(code, namespace)
        if definition is None:
            return None
        # Few functions compare anything, so it is worked out when first asked for, from a copy as it was written.
        kept = functools.cache(lambda: KeptValues(definition_of(code, namespace) or definition, namespace))
        rewriter = _Rewriter(_own_names(code, namespace), kept)
        new = _finished(compiled(rewriter.visit(definition), code), hooks, code.co_qualname)
    except RecursionError:
        return None  # an expression of hundreds of terms, as SymPy writes them
    written = list(codes_in(code))
    for part in codes_in(new):
        # Two lambdas on one line may not be told apart.
        matches = [x for x in written if _name_of(x) == _name_of(part)]
        if len(matches) == 1:
            _written.put(id(part), (part, matches[0]))
    return new


def _name_of(code: CodeType) -> tuple[Any, ...]:
    return code.co_name, code.co_firstlineno, set(code.co_freevars), code.co_varnames[: code.co_argcount]


def as_written(code: CodeType) -> CodeType:
    """The code that this was rewritten from, which is faster on plain arrays; or itself, if none is known."""
    return _written.get(id(code), (code, code))[1]
