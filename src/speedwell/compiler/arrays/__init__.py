"""The NumPy back end: runs all trips of a loop at once, as plain array code.

nests       what a batched nest of loops is made of
lowering    from a loop of the IR to such a nest
dependence  whether its trips stay out of each other's way
folds       the sums, extremes and last values that it may carry from trip to trip
lanes       expressions over all trips, as NumPy
printer     statements
empty_loops what only a loop that runs may ask of the sizes
classes     the classes of the results
script      the lines, their names and their comments
"""
