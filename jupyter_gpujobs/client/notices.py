"""Warnings that point at the user's line, not at ours."""

import os
import sys
import warnings

_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def warn(message: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
