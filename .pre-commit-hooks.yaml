- id: speedwell-check
  name: speedwell check
  description: Fails when the code under a fast path, or a helper that it inlined, has been edited.
  entry: speedwell check
  language: python
  types: [python]
  # An edit to one file can make a fast path in another stale.
  pass_filenames: false
