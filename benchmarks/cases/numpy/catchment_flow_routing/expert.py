import sys
import numpy as np
from numba import njit

seed = int(sys.argv[1])
nrows = int(sys.argv[2])
ncols = int(sys.argv[3])
cellsize = 30.0
np.random.seed(seed)

# synthetic DEM: a valley sloping south with some hills
y, x = np.mgrid[0:nrows, 0:ncols]
dem = 900 - 1.1 * y + 0.6 * abs(x - ncols / 2) + 6 * np.sin(x / 7.0) * np.cos(y / 11.0)
dem = dem + np.random.rand(nrows, ncols) * 0.9
rain = np.random.gamma(4, 5, (nrows, ncols))   # mm

neighbours = [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)]


@njit(cache=True)
def route(dem, runoff, offsets, cellsize):
    nr, nc = dem.shape
    down = np.full(nr * nc, -1)
    slope = np.zeros((nr, nc))
    waiting = np.zeros(nr * nc, np.int8)
    dist = cellsize * np.sqrt(offsets[:, 0] ** 2 + offsets[:, 1] ** 2)
    for i in range(nr):
        for j in range(nc):
            best, to = 0.0, -1
            for k in range(8):
                r, c = i + offsets[k, 0], j + offsets[k, 1]
                if 0 <= r < nr and 0 <= c < nc:
                    s = (dem[i, j] - dem[r, c]) / dist[k]
                    if s > best:
                        best, to = s, r * nc + c
            slope[i, j], down[i * nc + j] = best, to
            if to >= 0:
                waiting[to] += 1
    # Pass each cell's total on once, after all the cells that drain into it.
    acc = np.ones(nr * nc, np.int64)
    length = np.zeros(nr * nc, np.int64)
    for start in range(nr * nc):
        p = start
        while waiting[p] == 0 and down[p] >= 0:
            waiting[p] = -1
            q = down[p]
            acc[q] += acc[p]
            runoff[q] += runoff[p]
            length[q] = max(length[q], length[p] + 1)
            waiting[q] -= 1
            p = q
    return down, slope, acc.reshape(nr, nc), length.max()


runoff = (rain / 1000 * cellsize**2).ravel()
fdir, slope, acc, longest = route(dem, runoff, np.array(neighbours), cellsize)

twi = np.log(acc * cellsize / (slope + 0.001))
print("pits and outlets:", (fdir == -1).sum())
print("longest flow path:", longest, "cells")
print("largest catchment:", acc.max(), "cells,", runoff.flat[acc.argmax()], "m3")
print("stream cells:", (acc > 100).sum())
print("wetness index mean", twi.mean(), "max", twi.max())
