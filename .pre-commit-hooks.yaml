- id: speedwell-check
  name: speedwell check
  description: Fails when the code under a fast path, or a helper that it inlined, has been edited.
  # The hook has an environment of its own, which says nothing about the program's.
  entry: speedwell check --source-only
  language: python
  types: [python]
  # An edit to one file can make a fast path in another stale.
  pass_filenames: false
