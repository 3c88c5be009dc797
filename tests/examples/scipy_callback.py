import math

from scipy.optimize import brentq


def kepler(angle, mean, eccentricity):
    return angle - eccentricity * math.sin(angle) - mean


def farthest_lag(steps, eccentricity):
    lag = 0.0
    for step in range(1, steps):
        mean = math.tau * step / steps
        lag = max(lag, brentq(kepler, 0.0, 7.0, args=(mean, eccentricity)) - mean)
    return lag


print(farthest_lag(50, 0.3))
