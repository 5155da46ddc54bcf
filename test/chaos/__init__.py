"""Failovers under faults, in an order that a seed fixes. Start reading at schedule.py."""


class Failure(AssertionError):
    """A promise of pmwal's is broken."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)
