"""Numbers, sequences and arrays: the rules and helpers on which those of every library build."""
