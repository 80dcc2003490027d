"""Reading the line after `%%gpu_sweep`."""

import ast
import keyword
import re
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import UsageError

from ..store.options import FIELDS
from ..wording import suggestion

_SWITCHES = {"wait", *(name for name, each in FIELDS.items() if isinstance(each.default, bool))}
_TEXT = {"name", "if_changed", "gpu_memory", "output"}  # even where it looks like a number
_STRING = re.compile(r"""(?s)('''|\"\"\"|'|")(?:\\.|(?!\1)[^\\])*\1""")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Arguments:
    configs: Any = None
    axes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    output: str = "sweep"
    wait: bool | None = None


def parse(text: str, namespace: dict[str, Any]) -> Arguments:
    line, words, expressions = Arguments(), split(text), dict[str, str]()
    while words:
        word = words.pop(0)
        if word.startswith("-"):
            _read_flag(word, words, line.options, namespace)
            continue
        axis = re.fullmatch(r"(?s)([^\W\d]\w*)=(?!=)(.*)", word)
        name, expression = axis.groups() if axis else ("", word)
        if word.startswith("=") or not expression or (words[:1] and words[0].startswith("=")):
            raise UsageError("Write an axis without spaces around the =, as in lr=[0.1, 0.01].")
        if name in expressions:
            raise UsageError(
                f"The axis {name} is given twice."
                if name
                else f"Both {expressions[name]} and {word} would be the list of configs. Write an "
                "axis as name=EXPR, and put brackets round an expression that has spaces."
            )
        expressions[name] = expression
    if not expressions:
        raise UsageError(
            "There is nothing to sweep. Give an axis, as in %%gpu_sweep lr=[0.1, 0.01]."
        )
    line.axes = {name: _evaluate(source, namespace) for name, source in expressions.items()}
    line.configs = line.axes.pop("", [{}])
    line.wait, line.output = line.options.pop("wait", None), line.options.pop("output", "sweep")
    if not str(line.output).isidentifier() or keyword.iskeyword(line.output):
        raise UsageError(f"-o takes the name of a variable, not {line.output!r}.")
    return line


def split(text: str) -> list[str]:
    """Split the line at spaces outside brackets and quotes, up to a comment."""
    words, expected, at = [""], [], 0
    while at < len(text) and not (text[at] == "#" and not words[-1]):
        piece = text[at]
        if piece in "'\"":
            string = _STRING.match(text, at)
            if not string:
                raise UsageError(f"The quote in {text[at:]} is never closed.")
            piece = string[0]
        elif piece in _CLOSERS:
            expected.append(_CLOSERS[piece])
        elif piece in _CLOSERS.values() and (not expected or expected.pop() != piece):
            raise UsageError(f"The {piece} in {words[-1]}{piece} closes no bracket.")
        if piece.isspace() and not expected:
            words.append("")
        else:
            words[-1] += piece
        at += len(piece)
    if expected:
        raise UsageError(
            f"{words[-1]} lacks its closing {expected[-1]}. Keep it on the first line."
        )
    return [word for word in words if word]


def _read_flag(
    word: str, rest: list[str], options: dict[str, Any], namespace: dict[str, Any]
) -> None:
    flag, equals, value = word.partition("=")
    name = "output" if flag == "-o" else flag.removeprefix("--").replace("-", "_")
    if name.startswith("no_") and name[3:] in _SWITCHES and not equals:
        options[name[3:]] = False
        return
    if name not in {*FIELDS, "wait", "output"}:
        flags = [f"--{each.replace('_', '-')}" for each in (*FIELDS, "wait", "no-wait")]
        raise UsageError(f"There is no flag {flag}.{suggestion(flag, flags)} See %%gpu_sweep?")
    if not equals:
        if name in _SWITCHES and not (rest and re.fullmatch(r"(?i)true|false|\$.+", rest[0])):
            options[name] = True
            return
        if not rest or rest[0].startswith("--") or rest[0] == "-o":
            raise UsageError(f"{flag} needs a value after it.")
        value = rest.pop(0)
        while value.endswith(",") and name == "gpu_ids" and rest and rest[0][0].isdigit():
            value += rest.pop(0)
    given = _flag_value(name, value, namespace)
    if name == "env" and isinstance(given, dict):
        given = options.get("env", {}) | given
    options[name] = given


def _flag_value(name: str, text: str, namespace: dict[str, Any]) -> Any:
    if text.startswith("$"):
        return _evaluate(text[1:], namespace)
    if name == "env" and (pair := re.fullmatch(r"(?s)(\w+)=(.*)", text)):
        return {pair[1]: _flag_value("name", pair[2], namespace)}
    if name == "cluster" or (name not in _TEXT and text.startswith(("{", "[", "(", "range("))):
        return _evaluate(text, namespace)
    if name in _TEXT and not _STRING.fullmatch(text):
        return text
    try:
        return ast.literal_eval(text.capitalize() if name in _SWITCHES else text)
    except (ValueError, SyntaxError):
        return text


def _evaluate(expression: str, namespace: dict[str, Any]) -> Any:
    try:
        return eval(expression, dict(namespace))  # a copy, so that `:=` changes nothing
    except Exception as error:
        hint = ""
        if isinstance(error, NameError):
            hint = suggestion(error.name or "", namespace) or " If it is text, put it in quotes."
        problem = error.msg if isinstance(error, SyntaxError) else error
        raise UsageError(
            f"Cannot evaluate {expression}: {type(error).__name__}: {problem}.{hint}"
        ) from None
