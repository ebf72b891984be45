"""The error that a user can put right."""


class ServingError(ValueError):
    """Bad input or settings. The message names the cause and the fix."""


class NotFoundError(ServingError):
    """A request named a model or a version that is not being served."""


class NoSignatureError(ServingError):
    """A request named a signature that the model lacks."""
