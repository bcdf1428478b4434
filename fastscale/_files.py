"""Writing a file so that readers see the old content or the new, never a part."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[IO[bytes]]:
    draft = path.with_name(f".fastscale-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():  # Before the first byte, since the old file may be private.
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
