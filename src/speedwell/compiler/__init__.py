"""From a region of the user's program to faster code. docs/architecture.md follows one loop through it."""
