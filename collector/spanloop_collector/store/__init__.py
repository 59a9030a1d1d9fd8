"""ClickHouse: the only place with SQL."""


class StoreError(Exception):
    """The store cannot be opened, or failed a statement."""


class TooCostly(StoreError):
    """A query passed its limit of memory or time. Asking for less would work."""


class Damaged(StoreError):
    """A file of the store does not hold what was written to it."""


class TooLarge(ValueError):
    """A trace, or what is needed with it, does not fit in the memory that one piece of work may take."""
