import numpy as np
import pytest

import unified_api as ua


def test_a_quadrature_records_what_its_integrand_reads():
    def area(rate):
        return ua.scipy.integrate.fixed_quad(lambda x: np.exp(-rate * x), 0, 1, n=20)[0]

    # The area is (1 - exp(-rate)) / rate.
    np.testing.assert_allclose(ua.grad(area)(np.array(1.0)), 2 / np.e - 1, rtol=1e-12)


def test_a_quadrature_refuses_an_infinite_limit():
    with pytest.raises(ValueError, match="finite limits"):
        ua.scipy.integrate.fixed_quad(np.exp, -np.inf, 0)
