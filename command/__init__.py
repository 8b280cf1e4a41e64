"""Start the `guardrail` command. This lies outside that package so that it runs before the slow imports."""

import os
import signal
import sys
import traceback

_EXIT_ERROR, _EXIT_INTERRUPTED = 2, 130


def main() -> None:
    # A closed stream is None. `print` would then drop the verdicts silently, or write errors to standard output.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115 (it stays open)
    if sys.stdout is None:
        print("guardrail: standard output is closed", file=sys.stderr)
        sys.exit(_EXIT_ERROR)
    try:
        # During the imports, let Ctrl-C kill the process: a compiled module can turn it into an ImportError.
        if (handler := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        from guardrail.cli import app

        signal.signal(signal.SIGINT, handler)
        app()
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)
    except Exception:  # noqa: BLE001 (Python would exit with 1, which says that a text was flagged)
        traceback.print_exc()
        sys.exit(_EXIT_ERROR)
