"""What follows a Ctrl-C."""

from contextvars import ContextVar

# The command line sets this: it ends the process, and with it any task that a job left running.
exits_on_interrupt = ContextVar("exits_on_interrupt", default=False)
