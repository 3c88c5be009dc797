"""Python's own containers, objects, text and standard library."""
