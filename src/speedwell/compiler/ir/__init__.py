"""The intermediate representation: typed, immutable, with whole-array operations as index maps."""
