"""Freezing the scripts that commands such as `!python train.py` run, with what they import."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

from ...analysis.modules.origins import is_installed_path
from ...analysis.reading.bytecode import CodeInfo, code_info, compiled, imported
from . import freezing

RUNS_COMMANDS = {"get_ipython", "subprocess", "system", "popen", "Popen", "run_path"}
_PATH = r"""[^\s'"=;&|()<>]+"""
_SCRIPT = re.compile(rf"(?<!{_PATH[:-1]}){_PATH}\.(?:py|sh)\b")
_BARE_NAME = r"(?:-i\s+)?([\w/-]+)(?:\s|$)"
_FIELD = re.compile(r"\$?\{[^{}]*\}|\$\w+")
_WRITES = re.compile(r">\s*\S+|\b(?:sed\s+-i|cp|mv|tee|wget|curl)\b[^;&|\n]*")
_MOST_SCRIPTS = 200


@dataclass
class Scripts:
    named: dict[str, bytes] = field(default_factory=dict)  # by the path that the command gives
    imported: dict[str, CodeType | bytes] = field(default_factory=dict)  # by module name
    files: dict[str, bytes] = field(default_factory=dict)  # all that is frozen, by real path

    def code_info(self) -> list[CodeInfo]:
        codes = (compiled(source, path) for path, source in self.files.items())
        return [code_info(code) for code in codes if code]


def find(code: Collection[CodeInfo], values: Iterable[object]) -> Scripts:
    """The scripts that the code may run. Their names may also be among those values."""
    runners, scripts = [found for found in code if found.names & RUNS_COMMANDS], Scripts()
    if not runners:
        return scripts
    texts = [text for found in runners for text in found.strings]
    texts += {os.fspath(each) for each in values if type(each) is str or isinstance(each, Path)}
    texts = [text for text in texts if len(text) < 10_000]
    if any("run_line_magic" in found.names for found in runners):  # `%run train` adds the ending
        texts += [f"{found[1]}.py" for text in texts if (found := re.match(_BARE_NAME, text))]
    for text in texts:  # which grow by the text of each shell script
        folders = ["", *re.findall(rf"\bcd\s+({_PATH})", text)]
        for module in re.findall(r"(?<!\S)-m\s+([\w.]+)", text):
            _follow(scripts, [module, f"{module}.__main__"], folders)
        for path in _paths(text, folders):
            if path not in scripts.named and (source := _read(path)) is not None:
                scripts.named[path] = scripts.files[os.path.realpath(path)] = source
                if path.endswith(".sh"):
                    texts.append(source.decode(errors="replace"))
                else:
                    _follow_script(scripts, path, source)
    # What a command itself writes is not as it was at launch.
    for path in _written("\n".join(texts)):
        scripts.files.pop(os.path.realpath(path), None)
    return scripts


def shell_scripts(command: str) -> set[str]:
    """The `.sh` files that a command names, other than those that it writes."""
    if ".sh" not in command:
        return set()
    return {each for each in _SCRIPT.findall(command) if each.endswith(".sh")} - _written(command)


def _written(commands: str) -> set[str]:
    return set(_SCRIPT.findall(" ".join(_WRITES.findall(commands))))


def _paths(text: str, folders: list[str]) -> Iterator[str]:
    quoted = re.findall(r"""["']([^"']+\.(?:py|sh))["']""", text)
    for name in [*_SCRIPT.findall(text), *quoted, *([text] if text.endswith(".py") else [])]:
        for folder in folders:
            path = os.path.expanduser(os.path.join(folder, name))
            if _FIELD.search(path):
                pattern = "*".join(map(glob.escape, _FIELD.split(path)))
                yield from sorted(glob.glob(pattern))[:_MOST_SCRIPTS]
            else:
                yield path


def _read(path: str) -> bytes | None:
    with contextlib.suppress(OSError, ValueError):
        if not is_installed_path(os.path.realpath(path)):
            return Path(path).read_bytes()
    return None


def _follow_script(scripts: Scripts, path: str, source: bytes) -> None:
    if code := compiled(source, path):
        folder, found = os.path.dirname(os.path.realpath(path)), code_info(code)
        names = list(imported(found.imports, ""))
        if found.imports_by_text:  # any of its neighbours may be meant
            names += [name for name, _ in freezing.walk(folder, "", freezing.MAX_ENTRIES, depth=2)]
        _follow(scripts, names, [folder, ""])


def _follow(scripts: Scripts, names: list[str], folders: list[str]) -> None:
    local = [
        each
        for each in sys.path
        if isinstance(each, str) and not is_installed_path(os.path.join(each, ""))
    ]
    roots, seen = dict.fromkeys([*folders, *local]), {""}
    for name in names:
        if name in seen:
            continue
        seen.add(name)
        names.append(name.rpartition(".")[0])
        for path in (each for root in roots for each in module_files(root, name)):
            if (source := _read(path)) is not None:
                code = compiled(source, path)
                scripts.files[os.path.realpath(path)] = source
                scripts.imported.setdefault(name, code or source)
                package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
                names += imported(code_info(code).imports, package) if code else ()
                break


def module_files(folder: str, name: str) -> list[str]:
    stem = os.path.join(folder, *name.split("."))
    return [f"{stem}/__init__.py", f"{stem}.py"]
