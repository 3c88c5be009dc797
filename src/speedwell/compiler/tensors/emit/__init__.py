"""Runs all the trips of a loop over tensors at once.

Each trip is a lane, and a value gains a leading axis for each loop around it. So

    for i in range(len(x)):              total = total + (x * w).sum(dim=-1).sum(0)
        total = total + (x[i] * w).sum()

A condition either selects between values that every lane may safely compute, or narrows the lanes to those that
meet it. `dependence` says which loops may be batched, `control` walks the program, and the other modules hold the
rules for each family of operations.
"""
