"""`speedwell fix`: observe, choose, propose, verify, race, and confirm on the whole program."""
