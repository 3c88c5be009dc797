"""`fix --rewrite`: plain code in place of the user's lines, with no guard, no fast module and no original beside it.

What a fast path would check on each call is here proved from the program's source, or kept as an `assert`.
"""
