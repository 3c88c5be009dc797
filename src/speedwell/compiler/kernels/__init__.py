"""The back end for Numba: `propose` stages a region, `passes` lowers it to loops, and `emit` prints it."""
