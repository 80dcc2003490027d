"""What each maker's file offers, and the readings of cards of any make."""

import functools
from collections.abc import Mapping, Sequence
from typing import Protocol

from ..store.records import Device
from . import amd, apple, nvidia
from .usage import SILENT, DriverError, Usage, bounded


class Vendor(Protocol):
    RATIONS_MEMORY: bool  # whether `variables` holds a job to its slot's part of the memory

    def cards(self, gpu_ids: Sequence[int] | None, environ: Mapping[str, str]) -> list[Device]:
        """The cards that are visible there. Raises `DriverError` for a driver that fails.

        It starts none of them in this process, and none outside `gpu_ids` in any other.
        """

    def usage(self, device: Device) -> Usage:
        """A card's readings. This may never return."""

    def variables(
        self, devices: Sequence[Device], slots: int, common: Mapping[str, str]
    ) -> dict[str, str | None]:
        """What gives a job one of `slots` on these cards. None takes a variable out of `common`."""

    def faults(self, environ: Mapping[str, str]) -> list[str]:
        """A sentence on each card that is there, but is left out of `cards`."""

    def version(self) -> str:
        """The driver, in a few words."""


VENDORS: dict[str, Vendor] = {"nvidia": nvidia, "amd": amd, "apple": apple}  # the first comes first


def usages(devices: Sequence[Device], patience: float = 0.5) -> dict[str, Usage]:
    """Each device's readings, by key. A card that takes longer than `patience` is `SILENT`."""
    asked = {each.key: functools.partial(_usage, each) for each in devices if each.is_gpu}
    silent = dict.fromkeys(asked, Usage(problem=SILENT))
    return {device.key: Usage() for device in devices} | silent | bounded(asked, patience)


def _usage(device: Device) -> Usage:
    try:
        return VENDORS[device.vendor].usage(device)
    except DriverError as error:  # it was upgraded since the kernel found the card, say
        return Usage(problem=f"has a driver that fails: {error.words}")
    except Exception:  # jobs can run without figures
        return Usage(problem=SILENT)
