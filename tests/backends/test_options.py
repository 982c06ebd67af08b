"""XLA's options, in processes that compile as users' do."""

import os
import platform
import subprocess
import sys

import pytest

ATAN = """
import numpy as np
import unified_api as ua

x, keep = np.linspace(-2, 2, 4101), np.arange(4101) % 2 == 0
for dtype in (np.float16, np.float32, np.float64):
    alone = ua.function(ua.atan)(x.astype(dtype))
    fused = ua.function(lambda x: ua.where(keep, ua.atan(x), 0))(x.astype(dtype))
    np.testing.assert_allclose(alone.numpy(), np.arctan(x), atol=4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(fused.numpy(), np.arctan(x) * keep, atol=4 * np.finfo(dtype).eps)
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86's instructions")
@pytest.mark.parametrize("flags", ["", "--xla_cpu_max_isa=AVX2"])
def test_a_vectorised_atan_is_right(flags):
    environment = {**os.environ, "XLA_FLAGS": flags}
    done = subprocess.run([sys.executable, "-c", ATAN], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
