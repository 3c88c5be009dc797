import sys
import numpy as np
from numba import njit


def fake_rr(n):
    # RR intervals in ms: slow drift + breathing + noise
    t = np.arange(n)
    drift = np.convolve(np.random.randn(n + 29), np.ones(30) / 30, mode='valid')
    return 850 + 160 * drift + 25 * np.sin(2 * np.pi * t / 4.3) + 10 * np.random.randn(n)


@njit(cache=True)
def matches(x, tol):
    A = B = 0
    n = len(x) - 2
    for lag in range(1, n):
        z = x[lag:]
        for i in range(n - lag):
            two = (abs(x[i] - z[i]) <= tol) & (abs(x[i + 1] - z[i + 1]) <= tol)
            B += two
            A += two & (abs(x[i + 2] - z[i + 2]) <= tol)
    return A, B


@njit(cache=True)
def fluctuation(y, s):
    mid, stt = (s - 1) / 2, s * (s * s - 1) / 12
    total = 0.0
    for k in range(len(y) // s):
        seg = y[k * s:(k + 1) * s]
        mean, slope = seg.mean(), 0.0
        for t in range(s):
            slope += (t - mid) * (seg[t] - mean)
        slope /= stt
        for t in range(s):
            total += (seg[t] - mean - slope * (t - mid)) ** 2
    return np.sqrt(total / (len(y) // s * s))


def sampen(x, r=0.25):
    A, B = matches(x, r * np.std(x))
    if A == 0 or B == 0:
        return np.nan
    return -np.log(A / B)


def dfa(x, scales=range(4, 17)):
    y = np.cumsum(x - np.mean(x))
    u = np.log(scales)
    u -= u.mean()
    return u @ np.log([fluctuation(y, s) for s in scales]) / (u @ u)


np.random.seed(int(sys.argv[1]))
rr = fake_rr(int(sys.argv[2]))
win = int(sys.argv[3])
step = win // 3

ent, alpha, rmssd = [], [], []
start = 0
while start + win <= len(rr):
    w = rr[start:start + win]
    ent.append(sampen(w))
    alpha.append(dfa(w))
    rmssd.append(np.sqrt(np.mean(np.diff(w) ** 2)))
    start += step

print('windows:', len(ent))
print('SampEn mean', np.nanmean(ent), 'lowest', np.nanmin(ent))
print('alpha1 mean', np.mean(alpha), 'highest', np.max(alpha), 'in window', np.argmax(alpha))
print('RMSSD mean', np.mean(rmssd))
