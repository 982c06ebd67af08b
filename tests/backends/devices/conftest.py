import pytest

import unified_api as ua
from tests.support import on_backend


@pytest.fixture
def compiled(mode):
    """Runs the test in its mode's context, and is `ua.function` if that is traced. Tensors stay tensors."""
    context = on_backend("unfused" if mode == "unfused" else "fused", ua.current_context)()
    with ua.use_context(context):
        yield ua.function if mode == "traced" else lambda function: function
