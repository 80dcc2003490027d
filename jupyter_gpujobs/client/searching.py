"""A launch whose configs the supervisor chooses."""

import hashlib
import json

from ..errors import UsageValueError
from ..extras import require
from ..search.space import Ranges, Space, StoredJob
from ..store.options import Options, Spelling
from ..store.records import AnyDict
from ..store.state import SweepState


def is_search(ranges: list[Ranges], options: Options, spell: Spelling) -> bool:
    """Whether the launch is one. Raises if it would never end, or has nothing to choose."""
    drawn = next((key for each in ranges for key in each), None)
    if drawn and not (options.trials or options.budget or options.limit):
        raise UsageValueError(
            f"{drawn} is a range, so this is a search. Say how long it goes on, with "
            f"{spell('trials')} or {spell('budget')}."
        )
    if options.trials and not drawn and len(ranges) < 2:
        raise UsageValueError(
            f"{spell('trials')} has nothing to choose from. Give an axis a list, or a range such as "
            "jupyter_gpujobs.loguniform(1e-5, 1e-1)."
        )
    if drawn or options.trials or options.stop_early:
        require("optuna", spell("stop_early" if options.stop_early else "trials"))
    return bool(drawn or options.trials)


class Search:
    def __init__(self, jobs: list[StoredJob], ranges: list[Ranges], seeds: list[str]) -> None:
        stored: AnyDict = {"configs": [config for _, config in jobs], "ranges": ranges}
        self.file = json.dumps(stored).encode()
        self.digest = hashlib.sha256(ascii(([k for k, _ in jobs], ranges)).encode()).hexdigest()[
            :12
        ]
        stored = json.loads(self.file)  # just as the supervisor will have it
        self._space = Space(stored["configs"], stored["ranges"], seeds)

    def earlier(self, state: SweepState) -> list[StoredJob]:
        """The jobs of the stored sweep's trials that lie in this space, with today's replicates."""
        points = dict.fromkeys(filter(None, map(self._space.find, state.stored)))
        trials = [self._space.jobs(point) for point in points]
        return [job for jobs in trials if any(state.find(k, 0) for k, _ in jobs) for job in jobs]

    def to_come(self, trials: int | None, earlier: int) -> int:
        """About how many jobs it will add to that many. The supervisor then counts for itself."""
        most = min(trials or 1, self._space.size) * self._space.replicates
        return max(1, int(most) - earlier)
