"""No op type goes without a rule or a mark, and no op type or array function without a record.

An op's function, kernel, rule and record lie in files of one name.
"""

import ast
import functools
import inspect
from collections import defaultdict
from pathlib import Path

import unified_api as ua
from tests.op_table import FAMILY_OF, RECORDS
from tests.op_table.test_op_table import both_ways, derivatives, tape_step
from unified_api.backends.jax_interop.bridge import _user_ops
from unified_api.backends.kernels import KERNELS
from unified_api.core.context import ContextWrapper
from unified_api.core.graph import graphs_in
from unified_api.tape import default_registry

# The backends put these in graphs for themselves, where no tape sees them.
BACKENDS_OWN = {"Call", "Deferred"}
# These compute nothing that a reference could; each has tests of its own.
WITHOUT_VALUES = {"Const", "Print", "RaiseFailure", "ReadAfterAssign", "RefuseGradient", "Require", "SplitRandomState"}
# The functions that run these are of other families.
ONLY_BORROWED = {"Identity", "Masked", "Vmap"}
PART_OF = {
    "default_draws": "distributions",
    "einsum_plan": "products",
    "scan": "control_flow",
    "while_loop": "control_flow",
}
NAMESPACES = ("fft", "linalg", "nn", "random", "special")
# Functions that give no array.
NOT_OF_ARRAYS = {
    *("__array_namespace_info__", "broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("autocast", "random.default_generator", "random.seed"),
}


def built_in_op_types():
    return set(KERNELS) - _user_ops - BACKENDS_OWN


def test_every_op_type_has_a_rule_or_a_mark():
    assert built_in_op_types() == set(default_registry().rules) - _user_ops


class Noting(ContextWrapper):
    def __init__(self, parent, seen):
        super().__init__(parent)
        self.seen = seen

    def run(self, op, inputs):
        self.note(op)
        return self.parent.run(op, inputs)

    def note(self, op):
        self.seen.add(op.type)
        for graph in graphs_in(op):
            for node in graph.nodes:
                self.note(node.signature.op)


@functools.cache
def op_types_run():
    """By the name of each file of records, the op types that those run."""
    seen = defaultdict(set)
    for record in RECORDS:
        # In a trace that is never called, so that nothing is compiled.
        parent = ua.TracingContext("coverage") if record.traceable else ua.ImmediateContext()
        with ua.use_context(Noting(parent, seen[FAMILY_OF[record.name]])):
            cases = [[ua.asarray(x) for x in case] for case in record.inputs()]
            derivatives(record.function, tape_step, record.order)(cases)
            if record.order:
                both_ways(record.function, cases[0])
    return seen


def test_every_op_type_is_run_by_a_record():
    assert built_in_op_types() - WITHOUT_VALUES - set().union(*op_types_run().values()) == set()


def files_naming(package):
    """By each string in the package's code, the names of the files that have it."""
    files = defaultdict(set)
    for path in Path(package.__path__[0]).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                files[node.value].add(PART_OF.get(path.stem, path.stem))
    return files


def test_an_op_types_function_kernel_rule_and_record_lie_in_files_of_one_name():
    functions, kernels, rules = map(files_naming, (ua.ops, ua.backends.kernels, ua.tape.rules))
    apart = {}
    for op_type in built_in_op_types():
        places = [kernels[op_type], rules[op_type]]
        if op_type not in WITHOUT_VALUES:
            places.append({family for family, seen in op_types_run().items() if op_type in seen})
        # Many op types have no function, as only rules run them.
        if functions[op_type] and op_type not in ONLY_BORROWED:
            places.append(functions[op_type])
        if not set.intersection(*places):
            apart[op_type] = places
    assert apart == {}


def family_of(function):
    name = function.__module__.rpartition(".")[2]
    return PART_OF.get(name, name)


def test_every_array_function_has_a_record_in_a_file_of_its_own_files_name():
    recorded = {(record.name.split()[0], FAMILY_OF[record.name]) for record in RECORDS}
    names = {}
    for prefix, module in [("", ua), *[(f"{name}.", getattr(ua, name)) for name in NAMESPACES]]:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) and value.__module__.startswith("unified_api.ops."):
                names.setdefault(value, set()).add(prefix + name)
    lacking = [
        min(aliases)
        for function, aliases in names.items()
        if not aliases & NOT_OF_ARRAYS and not any((alias, family_of(function)) in recorded for alias in aliases)
    ]
    assert sorted(lacking) == []
