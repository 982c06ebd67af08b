"""No op type goes without a rule or a mark, and no op type or array function without a record."""

import inspect

import unified_api as ua
from tests.op_table import RECORDS
from tests.op_table.test_op_table import both_ways, derivatives, tape_step
from unified_api.backends.jax_interop.bridge import _user_ops
from unified_api.backends.kernels import KERNELS
from unified_api.core.context import ContextWrapper
from unified_api.core.graph import graphs_in
from unified_api.tape import default_registry

# The backends put these in graphs for themselves, where no tape sees them.
BACKENDS_OWN = {"Call", "Deferred"}
# These compute nothing that a reference could; each has tests of its own.
WITHOUT_VALUES = {"Const", "Print", "RaiseFailure", "ReadAfterAssign", "SplitRandomState"}
NAMESPACES = ("fft", "linalg", "nn", "random", "special")
# Functions that give no array.
NOT_OF_ARRAYS = {
    *("__array_namespace_info__", "broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("random.default_generator", "random.seed"),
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


def test_every_op_type_is_run_by_a_record():
    seen = set()
    for record in RECORDS:
        # In a trace that is never called, so that nothing is compiled.
        parent = ua.TracingContext("coverage") if record.traceable else ua.ImmediateContext()
        with ua.use_context(Noting(parent, seen)):
            cases = [[ua.asarray(x) for x in case] for case in record.inputs()]
            derivatives(record.function, tape_step, record.order)(cases)
            if record.order:
                both_ways(record.function, cases[0])
    assert built_in_op_types() - WITHOUT_VALUES - seen == set()


def test_every_array_function_has_a_record():
    recorded = {record.name.split()[0] for record in RECORDS}
    names = {}
    for prefix, module in [("", ua), *[(f"{name}.", getattr(ua, name)) for name in NAMESPACES]]:
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isfunction(value) and value.__code__.co_filename.startswith(ua.ops.__path__[0]):
                names.setdefault(value, set()).add(prefix + name)
    assert sorted(min(aliases) for aliases in names.values() if not aliases & (recorded | NOT_OF_ARRAYS)) == []
