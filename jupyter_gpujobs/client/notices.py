"""Warnings that point at the user's line, not at ours."""

import sys
import warnings

from ..system import PACKAGE_FOLDER


def warn(message: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
