import pytest

from tests.support import modes


@pytest.fixture(params=modes(slow=["fused", "unfused"]))
def mode(request):
    """Traced, an op reaches the same XLA kernel as it does in those."""
    return request.param
