# PDM period search (Stellingwerf) for my RR Lyrae light curves
import sys
import numpy as np
from numba import njit

seed = int(sys.argv[1])
nobs = int(sys.argv[2])
ntrial = int(sys.argv[3])
NBINS = 10

rng = np.random.default_rng(seed)

# fake data, the real thing comes from a csv
true_P = rng.uniform(0.45, 0.7)
hjd = np.sort(rng.integers(0, 90, nobs) + rng.uniform(0.1, 0.45, nobs))
ph = 2 * np.pi * hjd / true_P
mag = 14.2 + 0.35 * np.sin(ph) + 0.16 * np.sin(2 * ph + 0.6) + 0.08 * np.sin(3 * ph + 1.1)
mag += rng.normal(0, 0.05, nobs)


@njit(cache=True)
def scan(t, m, freqs, edges):
    nb = len(edges) - 1
    out = np.empty(len(freqs))
    bins = np.empty(len(t), np.int32)
    count = np.empty(nb)
    total = np.empty(nb)
    squares = (m * m).sum()
    for i in range(len(freqs)):
        period = 1 / freqs[i]
        for j in range(len(t)):
            x = t[j] / period
            bins[j] = int((x - np.floor(x)) * nb)
        count[:] = 0
        total[:] = 0
        for j in range(len(t)):
            count[bins[j]] += 1
            total[bins[j]] += m[j]
        top, bottom = squares, 0.0
        for k in range(nb):
            if count[k] > 0:
                top -= total[k] ** 2 / count[k]
                bottom += count[k] - 1
        out[i] = top / bottom
    return out


freqs = np.linspace(1 / 1.2, 1 / 0.25, ntrial)
thetas = scan(hjd - hjd[0], mag - mag.mean(), freqs, np.linspace(0, 1, NBINS + 1)) / np.var(mag, ddof=1)

# local minima = candidate periods
low = 1 + np.flatnonzero((thetas[1:-1] < thetas[:-2]) & (thetas[1:-1] < thetas[2:]))
cands = list(zip(thetas[low].tolist(), (1 / freqs[low]).tolist()))
cands.sort()

print("true period", true_P)
print("number of minima:", len(cands))
for th, P in cands[:5]:
    print("P =", P, "d   theta =", th)
print("mean theta", thetas.mean(), "std", thetas.std())
