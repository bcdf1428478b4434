"""Writing a file so that readers see the old content or the new, never a part."""

import os
import shutil
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".fastscale-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
