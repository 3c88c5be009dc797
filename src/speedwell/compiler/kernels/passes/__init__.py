"""Rewrites from IR to IR, one to a file. `pipeline` puts them in order.

Each opens with an example that the tests run: Python, and the diff that the pass makes to its IR.
`python tests/compiler/pass_examples.py` writes the diffs.
"""
