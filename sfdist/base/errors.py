"""Failures that have a message for the user. The command line shows them with no traceback."""

import difflib
import traceback
from collections.abc import Iterable


class SfdistError(Exception):
    """A run cannot start or go on, for the reason that the message gives.

    For bad input it is a `ValueError` too, and from a `Config` also pydantic's `ValidationError`.
    """


class InputError(SfdistError, ValueError):
    """A key, file or argument is wrong."""


class Fault(SfdistError):
    """An actor died or hung. An exception in its code is no fault, as it would only recur."""


class NotFinite(SfdistError):
    """A loss or a weight became NaN or infinite."""


class Halt(BaseException):
    """A sweep ends one of its runs early. Like SystemExit it is no failure, and no error."""


class SfdistWarning(UserWarning):
    """The work goes on, but not quite as the user would think."""


def user_code_failed(what: str, error: Exception) -> SfdistError:
    """Carry the traceback of a user's code as text, so that it survives the trip from an actor."""
    return SfdistError(f"{what} raised:\n{''.join(traceback.format_exception(error)).rstrip()}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
