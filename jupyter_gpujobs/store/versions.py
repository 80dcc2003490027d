"""Telling versions of a sweep's code apart, by the named digests of their fingerprints."""

Fingerprint = dict[str, str]

# Starts the digest of a part whose absence counts too, such as a patch. Other parts come and go with
# the configs, so they are compared only where both sides have them.
STRICT = "+"
KNOWS_STRICT = {STRICT: STRICT}  # in every fingerprint that would list such parts if it had any


def differences(old: Fingerprint, new: Fingerprint) -> list[str]:
    """The names of the parts that differ."""
    changed = [name for name in new if old.get(name, new[name]) != new[name]]
    if STRICT in old and STRICT in new:
        for one, other in ((new, old), (old, new)):
            changed += [k for k, v in one.items() if v.startswith(STRICT) and k not in other]
    return changed


def with_seed(fingerprint: Fingerprint, base_seed: int) -> Fingerprint:
    return fingerprint | {"base_seed": str(base_seed)}
