import numpy as np
from harness import check
from one_pass import function_of


def test_an_iteration_keeps_numpys_bits():
    body = """
        z, w = c.copy(), c.copy()
        for step in range(20):
            z = z * z + c
            w = (0.6 + 0.8j) * w**2 * 0.25 + z * c
        return z, w
    """
    c, function = np.linspace(-0.3, 0.2, 9) + 0.4j, function_of("c", body)
    np.testing.assert_array_equal(check(function, c)(c), function(c))
