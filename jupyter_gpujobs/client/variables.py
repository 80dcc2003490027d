"""`job.variables`."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..store import jobfiles, variables
from ..store.layout import JobPaths
from ..wording import listed, suggestion

_CUT_SHORT = (
    "After the job had stored its result, it was stopped, crashed or took too long over its "
    "variables, or the disk was full. Its log may say which."
)


class NotKept(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would put it in quotes


class _Contents:
    def __init__(self, paths: JobPaths) -> None:
        header = jobfiles.read_header(paths.result) or {}
        found = variables.entries(paths.variables)
        self.path, self.is_a_cells = paths.variables, "variables" in header
        self.plain: dict[str, Any] = header.get("variables", {})
        self.offsets: dict[str, int] = {}
        self.reasons: dict[str, str] = {}
        for name in header.get("pickled", ()):
            if name in found and "reason" not in found[name].header:
                self.offsets[name] = found[name].start
            else:
                self.reasons[name] = found[name].header["reason"] if name in found else _CUT_SHORT
        self.names = sorted([*self.plain, *self.offsets])

    def why_not(self, name: str) -> str:
        if name in self.reasons:
            return f"did not keep {name}. {self.reasons[name]}"
        if not self.is_a_cells:
            return (
                "has no variables. Only a %%gpu_sweep cell's are kept, from release 0.2.0 on. A "
                "function gives back what it returns, as job.result()."
            )
        return (
            f"has no variable {name!r}.{suggestion(str(name), [*self.names, *self.reasons])} It "
            "keeps what its cell assigned or changed, except modules, functions and classes: "
            f"{listed(self.names, 30) or 'nothing'}."
        )


class Variables(Mapping[str, Any]):
    """The final values of what a job's cell assigned or changed. Each is loaded when asked for.

    Using it waits for the job, as `result()` does. A name that was not kept raises a `KeyError`
    that says why.
    """

    def __init__(
        self,
        title: str,
        is_done: Callable[[], bool],
        finished: Callable[[], JobPaths],
        load: Callable[[str, Path, int], Any],
    ) -> None:
        self._title, self._is_done, self._finished, self._load = title, is_done, finished, load

    def _contents(self) -> _Contents:
        return _Contents(self._finished())

    def __getitem__(self, name: str) -> Any:
        contents = self._contents()
        if name in contents.plain:
            return contents.plain[name]
        if name in contents.offsets:
            return self._load(f"variable {name}", contents.path, contents.offsets[name])
        raise NotKept(f"{self._title} {contents.why_not(name)}")

    def __contains__(self, name: object) -> bool:
        return name in self._contents().names

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents().names)

    def __len__(self) -> int:
        return len(self._contents().names)

    def __repr__(self) -> str:
        if not self._is_done():
            return f"<Variables of {self._title}, which is not done>"
        contents = self._contents()
        missing = f"; not kept: {listed(contents.reasons, 30)}" if contents.reasons else ""
        return f"<Variables of {self._title}: {listed(contents.names, 100) or 'none'}{missing}>"

    def _ipython_key_completions_(self) -> list[str]:
        return list(self) if self._is_done() else []
