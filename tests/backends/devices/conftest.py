import pytest

import unified_api as ua
from tests.support import context_of


@pytest.fixture
def compiled(mode):
    """Runs the test in its mode's context, and is `ua.function` if that is traced. Tensors stay tensors."""
    with ua.use_context(context_of(mode)):
        yield ua.function if mode == "traced" else lambda function: function
