"""The `seulab` command."""

import io
import sys
from collections.abc import Sequence

from seulab.cli.parser import build_parser
from seulab.errors import SeulabError

_EXIT_INPUT_ERROR = 2
_EXIT_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand in `arguments`, and return the exit status."""
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The encoding may lack Greek letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(options.run_command(options))
    except (SeulabError, OSError) as error:
        print(f"seulab: error: {error}", file=sys.stderr)
        return _EXIT_INPUT_ERROR
    except MemoryError:
        print("seulab: error: out of memory; checkpoints are retained", file=sys.stderr)
        return _EXIT_INPUT_ERROR
    except KeyboardInterrupt:
        print("seulab: interrupted; the same command reuses any finished fits", file=sys.stderr)
        return _EXIT_INTERRUPTED
