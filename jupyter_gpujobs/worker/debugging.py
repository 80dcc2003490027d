"""One job again, with the debugger, for `job.debug()` and `gpujobs debug`. It records nothing."""

import sys

from ..shipping.describing import describe
from . import failures, prompts
from .commands import CommandFailed
from .session import Session


def main() -> None:
    session = Session.from_command()
    prompts.forward_input()
    try:
        session.prepare()
        result = session.call(recorded=False)
    except CommandFailed as error:
        sys.exit(str(error))
    except Exception as error:
        print(failures.format_traceback(error, session.manifest), file=sys.stderr)
        prompts.post_mortem(error.__traceback__)
        sys.exit(1)
    print(f"The job did not fail this time. It returned {describe(result)}, which is not stored.")
