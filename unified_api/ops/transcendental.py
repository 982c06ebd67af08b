"""Exponentials, logarithms, and the circular and hyperbolic functions."""

from __future__ import annotations

from unified_api.ops.factories import binary, unary

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "exp", "expm1", "log", "log10", "log1p",
    "log2", "logaddexp", "sin", "sinh", "tan", "tanh",
    # NumPy's older spellings.
    "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh",
]  # fmt: skip

exp = unary("exp", "Exp", "`e ** x`.")
expm1 = unary("expm1", "Expm1", "`exp(x) - 1`, accurate for small `x`.")
log = unary("log", "Log", "The natural logarithm.")
log1p = unary("log1p", "Log1p", "`log(1 + x)`, accurate for small `x`.")
log2 = unary("log2", "Log2", "The logarithm to base 2, exact at powers of 2.")
log10 = unary("log10", "Log10", "The logarithm to base 10.")
logaddexp = binary("logaddexp", "LogAddExp", "`log(exp(x1) + exp(x2))`, without overflow.", floating=True)

sin = unary("sin", "Sin", "The sine, of radians.")
cos = unary("cos", "Cos", "The cosine, of radians.")
tan = unary("tan", "Tan", "The tangent, of radians.")
asin = unary("asin", "Asin", "The inverse sine.")
acos = unary("acos", "Acos", "The inverse cosine.")
atan = unary("atan", "Atan", "The inverse tangent.")
atan2 = binary("atan2", "Atan2", "The angle of the point with y = `x1` and x = `x2`, from -pi to pi.", floating=True)
sinh = unary("sinh", "Sinh", "The hyperbolic sine.")
cosh = unary("cosh", "Cosh", "The hyperbolic cosine.")
tanh = unary("tanh", "Tanh", "The hyperbolic tangent.")
asinh = unary("asinh", "Asinh", "The inverse hyperbolic sine.")
acosh = unary("acosh", "Acosh", "The inverse hyperbolic cosine.")
atanh = unary("atanh", "Atanh", "The inverse hyperbolic tangent.")


arccos, arcsin, arctan, arctan2 = acos, asin, atan, atan2
arccosh, arcsinh, arctanh = acosh, asinh, atanh
