"""The error that a user can put right."""


class InputError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


class NoNewEventsError(InputError):
    """The log has nothing later than `split.after` to hold out."""
