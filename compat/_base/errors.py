"""The errors for input that an original library refuses with an `assert`.

A program that catches `AssertionError` there catches these too.
"""


class BadValueError(ValueError, AssertionError):
    """An argument has the wrong shape or value."""


class BadTypeError(TypeError, AssertionError):
    """An argument has the wrong type or dtype."""


class BadCallError(RuntimeError, AssertionError):
    """A call is wrong in a way for which another library with the same layer has `RuntimeError`."""
