"""`python -m fastscale`: running a program as `python` would, apart from the patch.

The program gets a `__main__` module of its own, which stays in place until the process ends, so
pickles and spawned workers find its classes. Nothing is imported ahead of it: the patch waits until
the program itself imports scikit-learn, perhaps after setting variables for NumPy.
"""

from __future__ import annotations

import argparse
import builtins
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from types import ModuleType, TracebackType
from typing import Any

import fastscale


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m fastscale",
        usage="%(prog)s [-h] [--version] [-v] (script | -m module | -c code | -) [argument ...]",
        description="Run a Python program with scikit-learn's scalers sped up, and no edit.",
    )
    parser.add_argument("--version", action="version", version=f"fastscale {fastscale.__version__}")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="print whether each scaler ran on fastscale"
    )
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("-m", dest="module", help="run a module")
    kinds.add_argument("-c", dest="code", help="run the code in a string")
    kinds.add_argument("script", nargs="?", help="a file or a folder, or - for standard input")
    return parser


def _end_of_own_arguments(arguments: list[str]) -> int:
    """Whatever follows the program is the program's, even if it looks like an option of ours."""
    for position, word in enumerate(arguments):
        if word in ("-m", "-c", "-vm", "-vc"):
            return position + 2
        if word == "-" or not word.startswith("-") or word.startswith(("-m", "-c")):
            return position + 1
    return len(arguments)


def _print_the_log() -> None:
    import logging

    logger, handler = logging.getLogger("fastscale"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("fastscale: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # The program's own handlers would print each line again.


class _PatchOnImport:
    """A finder of modules that finds none itself, and patches scikit-learn once that has loaded."""

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        if name != "sklearn":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _PatchingLoader(spec.loader, self)
        return spec  # type: ignore[no-any-return]


class _PatchingLoader:
    def __init__(self, loader: Any, finder: _PatchOnImport) -> None:
        self._loader, self._finder = loader, finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        sys.meta_path.remove(self._finder)
        fastscale.patch_sklearn()


def _start_path_at(entry: str | None) -> None:
    """`python -m` put the working folder first, where a program expects its own entry."""
    working = None if sys.flags.safe_path else sys.path.pop(0)
    if entry is not None:
        sys.path.insert(0, entry)
    is_found_there = os.path.dirname(fastscale.__path__[0]) == working
    if is_found_there and entry not in (working, ""):  # Workers have to find the package too.
        sys.path.append(str(working))


def _prepared(options: argparse.Namespace, namespace: dict[str, Any]) -> Callable[[], object]:
    """Set what Python sets for this kind of program, and return the function that runs it."""
    # This is what Python itself calls for a module. Unlike `run_module`, it keeps `__main__`.
    run_as_main = vars(runpy)["_run_module_as_main"]
    if options.module is not None:
        sys.argv[0] = "-m"
        return lambda: run_as_main(options.module)
    is_safe, script = sys.flags.safe_path, options.script
    sys.argv[0] = script or "-c"
    if options.code is not None:
        _start_path_at(None if is_safe else "")
        return lambda: _execute(options.code, "<string>", namespace)
    if script == "-":
        _start_path_at(None if is_safe else "")
        namespace.update(__file__="<stdin>", __cached__=None)
        return lambda: _execute(sys.stdin.buffer.read(), "<stdin>", namespace)
    path = os.path.join(os.getcwd(), script)
    if pkgutil.get_importer(path) is not None:  # It is a folder or a zip file.
        _start_path_at(path)
        return lambda: run_as_main("__main__", alter_argv=False)
    _start_path_at(None if is_safe else os.path.dirname(os.path.realpath(path)))
    machinery, is_compiled = importlib.machinery, path.endswith(".pyc")
    kind = machinery.SourcelessFileLoader if is_compiled else machinery.SourceFileLoader
    namespace.update(__file__=path, __cached__=None, __loader__=(loader := kind("__main__", path)))
    if is_compiled:
        return lambda: exec(loader.get_code("__main__") or "", namespace)
    return lambda: _execute(loader.get_data(path), path, namespace)


def _execute(source: str | bytes, name: str, namespace: dict[str, Any]) -> None:
    code = compile(source, name, "exec", dont_inherit=True)
    if name == "<string>" and sys.version_info >= (3, 13):  # Its tracebacks then show the lines.
        import linecache

        lines = str(source).splitlines(keepends=True)
        linecache.cache[name] = len(source), None, lines, name
    exec(code, namespace)


def _hide_runner_in_traceback() -> None:
    """Have the error that is now on its way out reported from the program's first frame on.

    Python itself still reports it, and so picks the exit code.
    """
    report = sys.excepthook

    def without_runner(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        sys.excepthook = report
        while traceback and traceback.tb_frame.f_globals is not globals():
            traceback = traceback.tb_next
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.last_traceback = traceback
        report(kind, error.with_traceback(traceback), traceback)

    sys.excepthook = without_runner


def main() -> None:
    parser, arguments = _parser(), sys.argv[1:]
    end = _end_of_own_arguments(arguments)
    options = parser.parse_args(arguments[:end])
    if options.module is options.code is options.script is None:
        parser.error("there is no program to run")
    if options.module and not importlib.util.find_spec(options.module.partition(".")[0]):
        sys.exit(f"{parser.prog}: cannot run {options.module!r}: there is no such module")
    if options.script not in (None, "-") and not os.path.exists(options.script):
        parser.error(f"cannot open {options.script!r}: there is no such file")
    if options.verbose:
        _print_the_log()
    if "sklearn" in sys.modules:
        fastscale.patch_sklearn()
    else:
        sys.meta_path.insert(0, _PatchOnImport())
    sys.argv[1:] = arguments[end:]
    sys.modules["__main__"] = program = ModuleType("__main__")
    namespace = vars(program)
    namespace.update(__builtins__=builtins, __loader__=importlib.machinery.BuiltinImporter)
    if sys.version_info < (3, 14):
        namespace["__annotations__"] = {}
    try:
        _prepared(options, namespace)()
    except SystemExit:
        raise
    except BaseException:
        _hide_runner_in_traceback()
        raise
