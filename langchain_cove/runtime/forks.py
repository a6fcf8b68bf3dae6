"""Fork handlers. A child process inherits locks and connections, but not the threads that use them."""

import os
from collections.abc import Callable


def register_fork_handler(reset: Callable[[], object]) -> None:
    """Call `reset` in the child process after every fork."""
    if hasattr(os, "register_at_fork"):  # Windows has no fork.
        os.register_at_fork(after_in_child=reset)
