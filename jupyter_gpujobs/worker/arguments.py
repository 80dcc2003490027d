"""Filling in a command's fields so that the shell does not read what is swept.

Other fields are pasted as IPython pastes them, since one may hold a whole command.
"""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePath

from .. import system
from ..configs import dotted
from ..shipping import shell
from . import axes, reporting

Quoting = Callable[[str, str, str], str]  # as `system.with_argument`
_HARMLESS = re.compile(r"[\w./:+=@,-]+")
_MAKES_ITS_OWN_WORDS = re.compile(r"""quote|list2cmdline|(shlex|["'])\.join|\b(if|or|and)\b""")


def expand(command: str, quoting: Quoting) -> str:
    job = reporting.channel and reporting.channel.job
    config = job.config if job else {}
    swept = config | dict(dotted.leaves(config))
    texts = {
        str(each)
        for each in (job and job.path, *swept.values())
        if isinstance(each, str | PurePath)
    }
    texts = {
        each for each in texts if each.strip() and each[0] != "-" and not _HARMLESS.fullmatch(each)
    }
    parts, line = shell.parts(command, {key.partition(".")[0] for key in axes.values}), ""
    for at, part in enumerate(parts):
        if isinstance(part, str):
            line += part
            continue
        after = "".join(each if isinstance(each, str) else "{" for each in parts[at + 1 :])
        if _is_swept(part, swept):
            for number, word in enumerate(_words(part.value, line, after, quoting)):
                line += " " * bool(number)
                line = line + word if _HARMLESS.fullmatch(word) else quoting(line, word, after)
        else:
            line = _pasted(line, format(part.value), texts, after, quoting)
    return line


def _is_swept(field: shell.Field, swept: Mapping[str, object]) -> bool:
    """Whether it is a swept value or is made from one, and not only looked up by one."""
    value, text = field.value, re.sub(r"""\[[^'"\]]*\]""", "", field.expression)
    if isinstance(value, list | tuple) and any(value is each for each in swept.values()):
        return True
    names = set(re.findall(r"""(?<![\w.'"])\w+""", text))
    last = "".join(re.findall(r"\w+", text)[-1:])
    same = (v for k, v in swept.items() if k.rpartition(".")[2] == last and type(v) is type(value))
    is_made = names & {"current_job", *(k for k, v in swept.items() if not dotted.is_record(v))}
    return bool(is_made or str(value) in map(str, same)) and not _MAKES_ITS_OWN_WORDS.search(text)


def _words(value: object, line: str, after: str, quoting: Quoting) -> list[str]:
    is_in_quotes = quoting(line, "", "") == line
    if isinstance(value, list | tuple) and not is_in_quotes:
        return [format(each) for each in value]
    stands_alone = not (is_in_quotes or line[-1:].strip() or after[:1].strip(" \t;&|<>)"))
    if not (text := format(value)):
        return []
    if stands_alone and isinstance(value, str) and text.startswith("-"):
        try:
            return system.split_words(text)
        except ValueError:  # a quote is left open
            return text.split()
    return [text]


def _pasted(line: str, text: str, swept: Collection[str], after: str, quoting: Quoting) -> str:
    """Add text that the code has put together, with the swept texts inside it kept whole."""
    pattern = "|".join(map(re.escape, sorted(swept, key=len, reverse=True)))
    pieces = re.split(f"({pattern})", text) if swept else [text]
    for at, piece in enumerate(pieces):
        line = quoting(line, piece, pieces[at + 1] or after) if at % 2 else line + piece
    return line
