"""Which ops the precision of matrix products matters for."""

from __future__ import annotations

import re
from weakref import WeakKeyDictionary

import jax

from unified_api.backends.compiler.signatures import KernelSignature, signature_of
from unified_api.core.op import Op
from unified_api.core.spec import Spec

# Products, and the factorizations whose gradients are made of them.
_PRODUCTS = re.compile(r"= (dot_general|conv_general_dilated|triangular_solve|cholesky|lu|qr|svd|eigh?)\b")
_known: WeakKeyDictionary[KernelSignature, bool] = WeakKeyDictionary()


def multiplies_matrices(op: Op, specs: tuple[Spec, ...]) -> bool:
    """Looks at the kernel's own primitives, so that a user's ops are covered and no list can go stale."""
    if op.type in ("Deferred", "Const"):
        return False
    signature = signature_of(op, specs)
    if signature not in _known:
        _known[signature] = _inspect(signature)
    return _known[signature]


def _inspect(signature: KernelSignature) -> bool:
    if signature.forwards or signature.kernel.function.__module__.endswith(".kernels.placement"):
        return False
    if not all(spec.is_known for spec in signature.input_specs):
        return True
    abstract_values = [jax.ShapeDtypeStruct(spec.shape, spec.dtype) for spec in signature.input_specs]
    with jax.core.eval_context(), jax.enable_x64(signature.is_wide):
        return _PRODUCTS.search(str(jax.make_jaxpr(signature.compute)(*abstract_values))) is not None
