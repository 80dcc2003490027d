"""One job again, in the terminal, for `gpujobs debug`. It records nothing."""

import json
import pdb
import sys
from pathlib import Path

from ..shipping.describing import describe
from ..shipping.manifest import Manifest
from ..store.layout import JobPaths, PayloadPaths
from ..store.records import Attempt
from . import failures, session


def main() -> None:
    folder, job_folder, described = sys.argv[1:]
    payload, paths = PayloadPaths(Path(folder)), JobPaths(Path(job_folder))
    manifest, attempt = Manifest.read(payload), Attempt(**json.loads(described))
    session.prepare_interpreter(manifest, payload)
    watcher = session.watch(manifest, payload, attempt)
    try:
        result = session.call(manifest, payload, attempt, paths, watcher, recorded=False)
    except Exception as error:
        print(failures.format_traceback(error, manifest), file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
        sys.exit(1)
    print(f"The job did not fail this time. It returned {describe(result)}, which is not stored.")
