"""What `fix` runs in the user's process: it captures hot regions, and verifies and races their candidates."""
