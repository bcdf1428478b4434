"""Run the benchmarks, and write the report and its pictures. Other arguments go to pytest."""

import argparse
import json
import sys
from pathlib import Path

import pytest

from benchmarks import everyday, report


class Skips:
    def __init__(self):
        self.reasons = {}

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            self.reasons[report.longrepr[2].removeprefix("Skipped: ")] = None


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="each method once, on less data")
    parser.add_argument("--output", type=Path, default=Path("build/benchmarks"), help="a folder")
    options, extra = parser.parse_known_args()
    options.output.mkdir(parents=True, exist_ok=True)
    raw, skips = options.output / "results.json", Skips()
    arguments = [str(Path(__file__).parent), "-q", "--benchmark-quiet", f"--benchmark-json={raw}"]
    arguments += ["--size=quick", "-m", "quick"] * options.quick
    status = pytest.main(arguments + extra, plugins=[skips])
    if not raw.exists() or not raw.stat().st_size:
        return status or 1
    results = json.loads(raw.read_text())
    is_judged = not options.quick and not any(argument.startswith("--size") for argument in extra)
    pages = {
        "report.md": everyday.summary(results, is_judged),
        "details.md": report.table(results, skips.reasons, is_judged),
    }
    pictures = {
        "chart.png": everyday.chart,
        "methods.png": report.chart,
        "sweep.png": report.heat_map,
    }
    undrawn = [name for name, draw in pictures.items() if not draw(results, options.output / name)]
    for name, text in pages.items():
        lines = [
            line for line in text.splitlines(True) if not any(each in line for each in undrawn)
        ]
        (options.output / name).write_text("".join(lines), encoding="utf-8")
    print(pages["report.md"], f"Written to {options.output}", sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
