"""One job again, with the debugger, for `job.debug()` and `gpujobs debug`. It records nothing."""

import json
import sys
from pathlib import Path

from .. import system
from ..configs.describing import describe
from ..shipping.manifest import Manifest
from ..store.layout import JobPaths, PayloadPaths
from ..store.records import Attempt
from . import children, display, failures, prompts
from .commands import CommandFailed
from .session import Session, prepare_interpreter


def main() -> None:
    payload_folder, folder = system.started_with()[0]
    payload, paths = PayloadPaths(Path(payload_folder)), JobPaths(Path(folder))
    attempt = Attempt(**json.loads(paths.attempt.read_bytes()))
    session = Session(Manifest.read(payload), payload, attempt, paths)
    prepare_interpreter(session.manifest, payload)
    prompts.forward_input()
    try:
        children.prepare_process(session.manifest, payload)
        display.install()
        result = session.call(recorded=False)
    except CommandFailed as error:
        sys.exit(str(error))
    except Exception as error:
        print(failures.format_traceback(error, session.manifest), file=sys.stderr)
        prompts.post_mortem(error.__traceback__)
        sys.exit(1)
    print(f"The job did not fail this time. It returned {describe(result)}, which is not stored.")
