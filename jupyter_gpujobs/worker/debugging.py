"""One job again, in the terminal, for `gpujobs debug`. It records nothing."""

import pdb
import sys

from ..shipping.describing import describe
from . import failures
from .session import Session


def main() -> None:
    session = Session.from_command()
    try:
        session.prepare()
        result = session.call(recorded=False)
    except Exception as error:
        print(failures.format_traceback(error, session.manifest), file=sys.stderr)
        pdb.post_mortem(error.__traceback__)
        sys.exit(1)
    print(f"The job did not fail this time. It returned {describe(result)}, which is not stored.")
