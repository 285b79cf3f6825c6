"""The exceptions that end a job before its worker returns."""


class Pruned(BaseException):
    """Ends a job whose trial was pruned. Not an `Exception`, so that a worker's handlers let it pass."""


class Diverged(BaseException):
    """Ends a job whose loss is no longer a number."""
