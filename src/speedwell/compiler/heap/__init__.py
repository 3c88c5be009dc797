"""The back end for plain Python: recursion, objects and containers. `propose.py` is the way in."""
