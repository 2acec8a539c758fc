"""Defines size limits on input. They lie well above real models, and are checked before memory is allocated."""

from relayreduce.errors import InputError

MAX_FILE_BYTES = 2 << 30
MAX_OPERATORS = 100_000
MAX_NESTING = 200
MAX_EXPRESSION_DEPTH = 1000
MAX_TENSOR_BYTES = 4 << 30


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise InputError(f"{what}: {amount:,} is over the limit of {limit:,}")


def require_few_operators(count: int) -> None:
    """Rejects too many operators. Readers call this early with a cheap count, as reading so many takes a minute."""
    require_within(count, MAX_OPERATORS, "number of operators")
