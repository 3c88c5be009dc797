"""From a region of the user's program to faster code. docs/walkthrough.md follows one loop through it."""
