import unified_api as ua
from unified_api.tape import default_registry


def planted(op_type, factor=1.01, offset=0.0):
    """The built-in rules, with this one made wrong."""

    def factory(forward):
        true = default_registry().lookup(forward)

        def wrong(ctx, gradients):
            found = true(ctx, gradients)
            with ua.use_context(ctx):
                return [g and (ua.Tensor(g) * factor + offset).handle for g in found]

        return wrong

    registry = default_registry().copy()
    registry.register(op_type, factory, replace=True)
    return registry
