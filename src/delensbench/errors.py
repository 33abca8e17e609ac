"""The errors that a user can put right. The CLI prints them without a traceback."""


class DelensbenchError(Exception):
    """The base of the errors that a user can put right. The message names the cause and the remedy."""


class InputError(DelensbenchError, ValueError):
    """An argument, recipe, config or file that cannot be used as given."""


class StoreError(DelensbenchError):
    """A store that is missing, unfinished, damaged, unreachable or in use."""


class MethodError(DelensbenchError):
    """A method that failed or returned something that cannot be scored."""
