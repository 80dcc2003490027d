"""What every process of a job has watched: its bars, what it emits, and the files that it uses."""

import functools
import sys

from ..shipping.manifest import Manifest
from ..store.copies import Copies
from ..store.layout import PayloadPaths
from ..store.patterns import NamedPaths, PathRules
from ..store.records import from_record
from . import bars
from .emitted import libraries
from .files import auditing, builtin, native
from .files.fills import Fills
from .files.own import OwnFiles
from .files.routing import job
from .files.usage import FileUsage, unwatched
from .reporting import Channel


@functools.cache
def prepare() -> None:
    """Put our file functions in place. They change nothing until a job has its own files."""
    builtin.patch()
    native.patch()


def install(
    channel: Channel, manifest: Manifest, payload: PayloadPaths, may_drive: bool = True
) -> None:
    attempt = channel.attempt
    bars.install(channel, may_drive)
    if attempt.emits:
        libraries.install(channel)
    if not channel.paths:
        return
    if not job.usage:  # a hook cannot be removed, so one serves every job of this process
        sys.addaudithook(auditing.audit)
    job.rules = job.rules or PathRules(from_record(NamedPaths, manifest.paths), channel.directory)
    job.usage = FileUsage(channel, channel.paths, attempt.version, job.rules, payload.manifest)
    job.files, job.fills, job.maps = None, None, {}
    if attempt.files:
        copies = Copies(channel.paths.sweep, payload.folder.name, job.rules)
        files = OwnFiles(copies, attempt.number, attempt.files, attempt.is_remote, job.usage)
        files.paths()
        job.files, job.fills = files, Fills(files)
        # A job that has waited for another may need what that one has written since the launch.
        if not any(type(each) is dict and "awaits" in each for each in attempt.config.values()):
            job.maps = {at: str(channel.paths.maps / str(n)) for n, at in enumerate(manifest.maps)}
    prepare()


def finish() -> None:
    if job.usage:
        job.usage.finish()
    if job.files:
        with unwatched:
            job.files.finish()
