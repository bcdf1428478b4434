"""PyInstaller follows import statements, and fastscale loads most of its modules by name."""

from pathlib import Path

from PyInstaller.utils.hooks import collect_data_files

#: The list of public names, and the shipped kernels.
datas = collect_data_files("fastscale", excludes=["**/__pycache__"])

_PACKAGE = Path(__file__).parent.parent
#: They are listed from their files, since importing them all would need every extra.
hiddenimports = [
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in _PACKAGE.rglob("*.py")
    if path.parent.name != "_pyinstaller"
]
#: A kernel is found by a hash of the compiler's source, so that has to stay source.
module_collection_mode = "py"
#: A program that passes us one of their objects imports them itself.
excludedimports = ["dask", "onnx", "pandas", "polars", "torch"]
