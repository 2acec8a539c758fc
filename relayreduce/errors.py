"""Defines the exceptions that the package raises, each with its exit code on the command line."""


class RelayReduceError(Exception):
    """Every error that relayreduce raises on purpose derives from this class."""

    exit_code = 2


class NoFailureError(RelayReduceError):
    """The program works in every way that was tried."""

    exit_code = 1


class InputError(RelayReduceError):
    """A file, a tensor or an option is wrong."""

    exit_code = 2


class OptionError(InputError):
    """The given sides or the user's test are wrong, rather than the program."""


class SetupError(RelayReduceError):
    """The machine cannot do the job: no usable TVM, a missing package, a full disk."""

    exit_code = 3


class UnfinishedError(SetupError):
    """There is no answer, since `--max-time` ran out or the user's test gave none."""


class NoAnswerError(SetupError):
    """A call to a worker failed, so what it was to measure is not known."""
