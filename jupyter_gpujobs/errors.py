"""The errors for a caller's own mistakes."""


class BadUsage(Exception):
    """A mistake that its message explains in full, so that the magic shows no traceback."""


class UsageTypeError(BadUsage, TypeError):
    pass


class UsageValueError(BadUsage, ValueError):
    pass
