"""Python's objects for heap kernels, in the language of `runtime/native/language.py`. `entry.py` is the way in."""
