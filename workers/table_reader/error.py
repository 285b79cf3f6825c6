"""The error for input that cannot be used."""


class TableError(ValueError):
    """The data or a parameter is wrong. isorun shows the message alone and stops the run."""

    isorun_fatal = True
