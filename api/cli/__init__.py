"""The `stickbreak` command. Results go to standard output, and progress and errors to standard error."""

import gc
import os
import sys
from collections.abc import Sequence

from stickbreak.cli.arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    options = parser().parse_args(argv)
    try:
        from stickbreak.cli import commands  # slow to import, so only after the arguments are known to be good

        commands.run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("stickbreak: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if options.traceback:
            raise
        expected = isinstance(error, ValueError | OSError)
        message = str(error) if expected else f"{type(error).__name__}: {error} (--traceback shows where)"
        print("stickbreak: error:", " ".join(message.splitlines()), file=sys.stderr)
        return 1
    return 0


def program() -> int:
    """`main` in a process of its own, which spends seconds less on looking for garbage among the libraries' objects."""
    gc.set_threshold(50_000, 20, 50)
    status = main()
    gc.freeze()
    return status
