"""Which failures of a training worker a restart can cure: a lost host, but not a damaged file or a fault of ours."""

import re

from ...specs.errors import WorkError
from ..entry import causes

# JAX and TensorStore report a lost peer or a storage outage as a ValueError that has one of these status codes.
_PASSING = re.compile(r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|CANCELLED|UNKNOWN|INTERNAL|UNAUTHENTICATED)\b")
_ANY_STATUS = re.compile(r"\b[A-Z_]{7,}: ")
_NOT_THE_FILES = re.compile(rf"{_PASSING.pattern}|PERMISSION_DENIED|RESOURCE_EXHAUSTED")
_OF_THE_CODE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, ImportError, PermissionError)


class DamagedCheckpointError(Exception):
    """The newest checkpoint cannot be restored. The driver sets it aside, and the workers start from the one before."""


def is_damage(error: Exception) -> bool:
    """Return whether an error from restoring a checkpoint means damaged files, and not a failure to reach them."""
    *_, cause = causes(error)
    return isinstance(cause, ValueError | KeyError | FileNotFoundError) and not _NOT_THE_FILES.search(str(cause))


def as_lasting(error: Exception, to_shorten: str) -> WorkError | None:
    """Return the error that ends training, or None if a restart may help, which is assumed when in doubt."""
    text = f"{type(error).__name__}: {error}".strip()[:2000]
    if "RESOURCE_EXHAUSTED" in text and "memory" in text.lower():
        fix = f"{to_shorten[0].upper()}{to_shorten[1:]}, or train on a larger pool."
        return WorkError(f"Training does not fit the memory of its devices. {fix} {text.splitlines()[0]}")
    if isinstance(error, _OF_THE_CODE) and not (_ANY_STATUS.search(text) or _PASSING.search(text)):
        return WorkError(f"Training failed, and is not tried again, since it would fail the same way. {text}")
    return None
