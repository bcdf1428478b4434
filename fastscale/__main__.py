"""Run a Python script or module with scikit-learn's scalers sped up, and its code unchanged."""

import argparse
import importlib.util
import logging
import os
import runpy
import sys

import fastscale


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m fastscale",
        usage="%(prog)s [-h] [--version] [-v] (script | -m module) [argument ...]",
        description=__doc__,
    )
    parser.add_argument("--version", action="version", version=f"fastscale {fastscale.__version__}")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="print whether each scaler ran on fastscale"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("program", help="the script or module, and then its own arguments")
    return parser


def _print_the_log() -> None:
    logger, handler = logging.getLogger("fastscale"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("fastscale: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # The program's own handlers would print each line again.


def _start_path_at(folder: str) -> None:
    """Python put the working folder first, where a script expects its own."""
    working, sys.path[0] = sys.path[0], folder
    if os.path.dirname(fastscale.__path__[0]) == working:  # Workers have to find it there too.
        sys.path.append(working)


def main() -> None:
    parser, arguments = _parser(), sys.argv[1:]
    # Whatever follows the program is the program's, even if it looks like an option of ours.
    end = next((k + 1 for k, word in enumerate(arguments) if word[:1] != "-"), len(arguments))
    options = parser.parse_args(arguments[:end])
    program: str = options.program
    if options.is_module and not importlib.util.find_spec(program.partition(".")[0]):
        parser.error(f"cannot run {program!r}: there is no such module")
    if not (options.is_module or os.path.exists(program)):
        parser.error(f"cannot open {program!r}: there is no such file")
    if options.verbose:
        _print_the_log()
    fastscale.patch_sklearn()
    sys.argv[:] = program, *arguments[end:]
    if options.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        _start_path_at(os.path.dirname(os.path.realpath(program)))
    runpy.run_path(program, run_name="__main__")


if __name__ == "__main__":
    main()
