"""Check that a wheel's kernels need nothing but CPython and the C library's memory functions.

That is what earns the wheel its manylinux tag. auditwheel cannot tell, as a kernel is no library.
"""

import hashlib
import io
import sys
import zipfile

from elftools.elf.elffile import ELFFile

from fastscale._compile.loading import PYTHON_API

needed = set()
with zipfile.ZipFile(sys.argv[1]) as wheel:
    kernels = [name for name in wheel.namelist() if name.endswith(".kernel")]
    for name in kernels:
        code = wheel.read(name)[hashlib.sha256().digest_size :]
        symbols = ELFFile(io.BytesIO(code)).get_section_by_name(".symtab").iter_symbols()
        needed |= {each.name for each in symbols if each.name and each["st_shndx"] == "SHN_UNDEF"}

others = needed - set(PYTHON_API)
assert kernels, "The wheel has no kernels."
assert others <= {"memcpy", "memset"}, others
print(f"Besides CPython, {len(kernels)} kernels need {', '.join(sorted(others))}.")
