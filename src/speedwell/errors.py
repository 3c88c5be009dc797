"""The error that users are meant to read."""


class UserError(Exception):
    """Bad input or a hostile environment. The command line prints the message, with no traceback."""
