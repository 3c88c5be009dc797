import sys
import numpy as np
from scipy.spatial.distance import cdist, pdist, squareform

np.random.seed(int(sys.argv[1]))
n = int(sys.argv[2])       # soil samples
res = int(sys.argv[3])     # map is res x res

xy = np.random.rand(n, 2) * 1000
zinc = 300 + 90 * np.sin(xy[:, 0] / 160) * np.cos(xy[:, 1] / 210) + 0.05 * xy[:, 0] + np.random.randn(n) * 12


def spherical(h, nugget, sill, a):
    u = np.minimum(h / a, 1.0)
    g = nugget + (sill - nugget) * u * (1.5 - 0.5 * u * u)
    g[h == 0] = 0.0
    return g


def experimental_variogram(pts, z, lags, tol):
    d, sq = pdist(pts), pdist(z[:, None], "sqeuclidean")
    groups = [sq[(lag - tol <= d) & (d < lag + tol)] for lag in lags]
    return [0.5 * g.mean() if len(g) else 0.0 for g in groups]


lags = np.arange(30, 600, 60)
gamma = experimental_variogram(xy, zinc, lags, 30)
for l, g in zip(lags, gamma):
    print("lag", l, "gamma", g)

nugget, sill, a = 150.0, max(gamma), 480.0    # read off the plot

K = np.ones((n + 1, n + 1))
K[n, n] = 0
K[:n, :n] = squareform(spherical(pdist(xy), nugget, sill, a))

gx = np.linspace(10, 990, res)
grid = np.stack(np.meshgrid(gx, gx), axis=-1).reshape(-1, 2)
B = np.ones((n + 1, len(grid)))
B[:n] = spherical(cdist(xy, grid), nugget, sill, a)
W = np.linalg.inv(K) @ B
est = zinc @ W[:n]
kvar = np.einsum("ij,ij->j", W, B)

print("map mean", est.mean(), "min", est.min(), "max", est.max())
print("mean kriging sd", np.sqrt(kvar).mean())
print("cells over the 380 mg/kg limit:", int((est > 380).sum()))
