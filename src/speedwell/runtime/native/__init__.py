"""Turns a small part of Python into machine code, through LLVM. `language.py` says which part."""
