"""Print pip constraints that pin each dependency with a floor to that floor."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirements in project["dependencies"], *project["optional-dependencies"].values():
    for requirement in requirements:
        if floor := re.fullmatch(r"([\w-]+)(?:\[.*\])?>=(.+)", requirement):
            print(f"{floor[1]}=={floor[2]}")
