"""`compat replay`: repeats a call that `shadow` saved, beside the reference."""

from argparse import Namespace

import compat
from compat._base.user_errors import FileError, as_text, summarise
from compat.cli import _output


def run(arguments: Namespace) -> int:
    """Run `compat replay`, and return 1 if the call still differs, or else 0."""
    try:
        mismatch = compat.replay(arguments.file)
    except OSError as error:
        raise FileError(arguments.file, str(error.strerror).lower()) from error
    except (ValueError, compat.BackendError) as error:
        raise FileError(arguments.file, str(error)) from error
    except Exception as error:  # The file chooses the device and the arguments.
        raise FileError(arguments.file, f"its call fails here: {summarise(error)}") from error
    if mismatch is None:
        _output.say("The call agrees with the reference.")
        return 0
    place = f"{mismatch.op} on {mismatch.backend}, called at {mismatch.call_site}"
    _output.say(as_text(f"{place}: {mismatch.detail}"))
    return 1
