"""Following calls: other people's NumPy code runs from its own source, with each call and operator shown to us first.

So what NumPy never hands to a tensor, such as `np.asarray(x)`, `buffer[i] = x` or `math.exp(x)`, records all the same.
No module, class or builtin is changed, and other threads see nothing of it.
"""
