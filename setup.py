"""Building a wheel compiles the common kernels into it. The rest is in pyproject.toml."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithKernels(build_py):
    def run(self):
        if self.editable_mode:  # Its source changes, and kernels would go stale.
            return
        # An earlier build may have left modules and kernels that are gone by now.
        shutil.rmtree(Path(self.build_lib, "fastscale"), ignore_errors=True)
        super().run()
        ship = "import sys; sys.path.insert(0, '.'); import fastscale._warmup as w; w.ship()"
        if subprocess.run([sys.executable, "-B", "-c", ship], cwd=self.build_lib).returncode:
            self.warn("the kernels could not be compiled now, so each will be on its first use")


class WithMachineCode(Distribution):
    def has_ext_modules(self):
        return True


class WheelForAnyPython(bdist_wheel):
    """Kernels call only CPython's stable ABI and the C library's memory functions.

    So the wheel suits any Python 3, and on Linux any version of the C library that Numba runs on.
    """

    def get_tag(self):
        system = "manylinux_2_17" if platform.libc_ver()[0] == "glibc" else "musllinux_1_1"
        return "py3", "none", re.sub("^linux", system, super().get_tag()[2])


setup(
    distclass=WithMachineCode,
    cmdclass={"build_py": BuildWithKernels, "bdist_wheel": WheelForAnyPython},
)
