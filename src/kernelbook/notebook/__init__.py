"""The IPython extension, which ``%load_ext kernelbook`` loads."""

import warnings
from typing import Any

from kernelbook.notebook import magic
from kernelbook.support import tracebacks

_REFUSALS = AssertionError, TypeError, ValueError, OSError, MemoryError


def load(shell: Any) -> None:
    shell.register_magic_function(magic.cuda, "cell")
    if not shell.custom_exceptions:  # IPython has room for one handler.
        shell.set_custom_exc(_REFUSALS, tracebacks.show)
    # A missing package is reported by a SystemExit, which IPython takes for an attempt to quit.
    warnings.filterwarnings("ignore", "To exit: use")
