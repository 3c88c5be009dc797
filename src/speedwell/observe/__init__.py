"""Runs the user's program and watches it. Much of this lives in the program's process, so it imports little."""
