"""Run a Python script with scikit-learn's scalers sped up, and the script unchanged."""

import argparse
import os
import runpy
import sys

import fastscale


def main() -> None:
    parser = argparse.ArgumentParser("python -m fastscale", description=__doc__)
    parser.add_argument("script", help="the script to run, and then its own arguments")
    script = parser.parse_args(sys.argv[1:2]).script
    if not os.path.exists(script):
        parser.error(f"cannot open {script!r}: there is no such file")
    fastscale.patch_sklearn(keep_types=True)
    del sys.argv[0]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
