"""Reading CUDA_VISIBLE_DEVICES, and AMD's variables of the same form."""

import re


def parse_visible(value: str) -> list[str]:
    """Split the variable as the driver does: a bad entry ends the list, and a repeat empties it."""
    entries: list[str] = []
    for text in value.split(","):
        number = re.match(r"\s*\+?([0-9]+)", text)
        entry = str(int(number[1])) if number else text.strip()
        if not (number or entry.startswith(("GPU-", "MIG-"))):
            break
        if entries and entries[0].isdigit() != entry.isdigit():
            break
        if entry in entries:
            return []
        entries.append(entry)
    return entries
