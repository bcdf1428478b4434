"""What PyInstaller has to know to freeze a program that uses us. An entry point leads it here."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
