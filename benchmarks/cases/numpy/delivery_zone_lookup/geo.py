import numpy as np


def make_zone(rs, corners):
    angle = np.sort(rs.uniform(0, 2 * np.pi, corners))
    radius = rs.uniform(1.0, 2.2, corners)
    return rs.uniform(1, 9, 2) + np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def inside(x, y, poly):
    """Even-odd rule."""
    odd = False
    x0, y0 = poly[-1]
    for k in range(len(poly)):
        x1, y1 = poly[k]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) * (x1 - x0) / (y1 - y0):
            odd = not odd
        x0, y0 = x1, y1
    return odd
