"""Reading the line after `%%gpu_sweep`."""

import ast
import contextlib
import itertools
import keyword
import numbers
import re
import traceback
from dataclasses import dataclass, field
from typing import Any

from IPython.core.error import UsageError

from ..analysis.reading import syntax
from ..client import ranges
from ..configs import dotted
from ..errors import BadUsage
from ..store.options import FIELDS, check, flag
from ..wording import suggestion

_SWITCHES = {"wait", *(name for name, each in FIELDS.items() if isinstance(each.default, bool))}
_NAME_LISTS = ("keep", "save")  # the flags that take names of variables, and may be repeated
_OWN = ("wait", *_NAME_LISTS)
FLAGS = [flag(name) for name in (*FIELDS, *_OWN, *(f"no_{each}" for each in sorted(_SWITCHES)))]
_AXIS = re.compile(r"(?s)([^\W\d][\w.-]*(?:\[[^\]]*\][\w.]*)*)=(?!=)(.*)")
_TEXT = {
    "name",
    "if_changed",
    "gpu_memory",
    "output",
    "minimize",
    "maximize",
}  # even where it looks like a number
_STRING = re.compile(r"""(?s)('''|\"\"\"|'|")(?:\\.|(?!\1)[^\\])*\1""")
_RANGES = {each.__name__: each for each in (ranges.uniform, ranges.loguniform, ranges.randint)}
_MEANT = {
    "--resume": "A launch resumes the stored sweep that has its --name.",
    "-j": "For several jobs at once, write --jobs-per-gpu 2.",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Arguments:
    configs: Any = None
    axes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    output: str = "sweep"
    wait: bool | None = None
    names: dict[str, list[str]] = field(default_factory=dict)  # for each of `_NAME_LISTS`


def parse(text: str, namespace: dict[str, Any]) -> Arguments:
    line, words, expressions = Arguments(), split(text), dict[str, str]()
    previous: list[str] = []  # the words of the last flag or axis
    while words:
        word, after = words.pop(0), list(words)
        if word.startswith("-") and not re.match(r"-[\d.]", word):
            _read_flag(word, words, line.options, namespace)
            previous = [word, *after[: len(after) - len(words)]]
            continue
        if paired := re.match(r"([^\W\d][\w.]*),([^\W\d][\w.]*)=", word):
            raise UsageError(
                "To vary names together, give a list of configs, as in "
                f"[{{'{paired[1]}': 1, '{paired[2]}': 2}}, {{'{paired[1]}': 3, '{paired[2]}': 4}}]."
            )
        word, *more = _split_at_axes(word)
        words[:0] = more
        if not (word := word.removesuffix(",")):
            continue
        if colon := re.fullmatch(r"(?s)([^\W\d][\w.]*):(.*)", word):
            raise UsageError(f"Write an axis with =, as in {colon[1]}={colon[2] or '[1, 2]'}.")
        name, expression = _axis(word)
        if word.startswith("=") or not expression or (words[:1] and words[0].startswith("=")):
            raise UsageError("Write an axis without spaces around the =, as in lr=[0.1, 0.01].")
        if not name and previous:
            _refuse_stray([word, *words], previous, namespace)
        if name in expressions:
            raise UsageError(
                f"The axis {name} is given twice."
                if name
                else f"Both {expressions[name]} and {word} would be the list of configs. Write an "
                "axis as name=EXPR, and put brackets round an expression that has spaces."
            )
        expressions[name], previous = expression, [word] if name else []
    if not expressions:
        raise UsageError(
            "There is nothing to sweep. Give an axis, as in %%gpu_sweep lr=[0.1, 0.01]."
        )
    is_search = line.options.keys() & {"trials", "budget"}
    for name, source in expressions.items():
        # The notebook's own `randint` is probably `random`'s, which would give one fixed value.
        is_range = is_search and source.partition("(")[0] in _RANGES
        names = namespace | _RANGES if is_range else _RANGES | namespace
        line.axes[name] = _evaluate(source, names, name)
    line.configs = line.axes.pop("", [{}])
    for name in (k for k, v in line.axes.items() if isinstance(v, list | tuple | range) and not v):
        raise UsageError(
            f"{name} is empty, so there is no job. For an empty list, write {name}=[[]]."
        )
    line.names = {name: line.options.pop(name, []) for name in _NAME_LISTS}
    line.wait, line.output = line.options.pop("wait", None), line.options.pop("output", "sweep")
    if not str(line.output).isidentifier() or keyword.iskeyword(line.output):
        raise UsageError(f"-o takes the name of a variable, not {line.output!r}.")
    return line


def _split_at_axes(word: str) -> list[str]:
    """Split `a=[1],b=[2]`, but not `a=dict(b=1,c=2)`."""
    for comma in re.finditer(r",(?=[^\W\d])", word):
        first, rest = word[: comma.start()], word[comma.end() :]
        with contextlib.suppress(UsageError):
            if split(first) and _axis(rest)[0]:
                return [first, rest]
    return [word]


def _axis(word: str) -> tuple[str, str]:
    """The config key and the expression in a word; no key if it is the list of configs."""
    if not (found := _AXIS.fullmatch(word)):
        return "", word
    name, expression = found.groups()
    if "-" in name.partition("[")[0]:
        plain = name.replace("-", "_")
        advice = f"{flag(plain)} {expression}" if plain in FIELDS else f"{plain}={expression}"
        raise UsageError(f"{name} cannot be a variable's name. Write {advice}.")
    if name.isidentifier():
        return name, expression
    with contextlib.suppress(SyntaxError):
        if key := syntax.dotted(ast.parse(name, mode="eval").body):
            return key, expression
    if re.fullmatch(r"[\w.]+", name):
        return name, expression
    raise UsageError(
        f'{name} is not a path that can be swept. Write one like CFG.lr or config["lr"].'
    )


def _refuse_stray(words: list[str], previous: list[str], namespace: dict[str, Any]) -> None:
    """Explain a word that cannot be the configs, and so must belong to what came before it."""
    takes_names = previous[0].partition("=")[0] in map(flag, _NAME_LISTS)
    try:
        value = eval(words[0].removesuffix(","), dict(namespace))
        first = value[0] if isinstance(value, list | tuple) and value else None
        is_stray = isinstance(value, str | numbers.Number | None) or callable(value)
        is_stray |= type(value).__name__ == "Sweep" or not (
            first is None or dotted.is_record(first)
        )
    except Exception:
        is_misspelt = re.search(r"[(\[]", words[0]) or suggestion(words[0], namespace)
        is_stray = previous[0].startswith("--name") or takes_names or not is_misspelt
    if not is_stray:
        return
    rest = itertools.takewhile(
        lambda w: not (w.startswith("--") or w == "-o" or _AXIS.fullmatch(w)), words
    )
    name, _, first = (
        " ".join(previous).replace(" ", "=", previous[0].startswith("-")).partition("=")
    )
    values = [each.removesuffix(",") for each in (first, *rest)]
    if name == "--name":
        raise UsageError(f'Put a name with spaces in quotes: --name "{" ".join(values)}".')
    if name.replace("_", "-") == "--gpu-ids":
        raise UsageError(f"Join the ids with commas: --gpu-ids {','.join(values)}.")
    if takes_names and all(each.isidentifier() for each in values[1:]):
        raise UsageError(f"Join the names with commas: {name} {','.join(values)}.")
    if name.startswith("-"):
        if first and re.fullmatch(r"[\d.]+[a-zA-Z]+", joined := "".join(values)):
            raise UsageError(f"Write it without a space: {name} {joined}.")
    elif any(re.fullmatch(r"[-+*/%]+|if|for|in|or|and", each) for each in values):
        raise UsageError(
            f"Put brackets round an expression that has spaces: {name}=({' '.join(values)})."
        )
    elif not first.endswith(("]", ")")) or values[1].endswith(("]", ")")):
        raise UsageError(f"Put an axis's values in brackets: {name}=[{', '.join(values)}].")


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
    given_flag, equals, value = word.partition("=")
    if not equals:
        given_flag = given_flag.removesuffix(",")
    name = "output" if given_flag == "-o" else given_flag.removeprefix("--").replace("-", "_")
    if name.startswith("no_") and name[3:] in _SWITCHES and not equals:
        options[name[3:]] = False
        return
    if name not in {*FIELDS, *_OWN, "output"}:
        hint = suggestion(given_flag.lstrip("-"), [each[2:] for each in FLAGS], "--")
        if meant := _MEANT.get(given_flag):
            raise UsageError(f"There is no flag {given_flag}. {meant}")
        following = itertools.takewhile(lambda w: not (w.startswith("--") or "=" in w), rest)
        value = value or ", ".join(each.removesuffix(",") for each in following) or "-"
        is_list = value.startswith(("[", "(", "range("))
        if name.isidentifier() and given_flag[1] == "-" and (is_list or not (hint or value == "-")):
            hint = f" To sweep {name}, write {name}={value if is_list else f'[{value}]'}."
        raise UsageError(f"There is no flag {given_flag}.{hint} See %%gpu_sweep?")
    if not equals:
        if name in _SWITCHES and not (rest and re.fullmatch(r"(?i)true|false|\$.+", rest[0])):
            options[name] = True
            return
        if not rest or rest[0].startswith("--") or rest[0] == "-o":
            raise UsageError(f"{given_flag} needs a value after it.")
        value = rest.pop(0)
        while value.endswith(",") and name == "gpu_ids" and rest and rest[0][0].isdigit():
            value += rest.pop(0)
    if name in _NAME_LISTS:
        while value.endswith(",") and rest and re.fullmatch(r"[\w,]+", rest[0]):
            value += rest.pop(0)
        given_names = [*options.get(name, ()), *_names(given_flag, value, namespace)]
        options[name] = list(dict.fromkeys(given_names))
        return
    given = _flag_value(name, value if name == "env" else value.removesuffix(","), namespace)
    variable = value.strip("{}")
    if variable in namespace and name in FIELDS and name not in _TEXT | {"cluster"}:
        try:
            check({name: given})
        except BadUsage:
            raise UsageError(
                f"To use the notebook's {variable}, write {given_flag} ${variable}."
            ) from None
    if name in ("env", "rerun") and isinstance(given, dict):
        given = options.get(name, {}) | given
    options[name] = given


def _names(given_flag: str, text: str, namespace: dict[str, Any]) -> list[str]:
    value = _flag_value("name", text.removesuffix(","), namespace)
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(
        isinstance(name, str) and name.isidentifier() for name in names
    ):
        raise UsageError(
            f"{given_flag} takes names of whole variables, as in {given_flag} model,oof, not {text}."
        )
    return list(names)


def check_saved(names: list[str], cell: str, namespace: dict[str, Any]) -> None:
    """Refuse a misspelt name now, since the jobs could tell only when they have trained."""
    known = {*re.findall(r"\w+", cell), *namespace}
    for name in (name for name in names if name not in known):
        raise UsageError(
            f"--save {name} names nothing in this cell or the notebook.{suggestion(name, known)}"
        )


def _flag_value(name: str, text: str, namespace: dict[str, Any]) -> Any:
    if text.startswith("$"):
        return _evaluate(text[1:], namespace)
    if name == "env" and (pair := re.fullmatch(r"(?s)(\w+)=(.*)", text)):
        return {pair[1]: _flag_value("name", pair[2], namespace)}
    if name == "rerun" and (pair := re.fullmatch(r"(?s)([\w.]+)=(.*)", text)):
        return {pair[1]: _flag_value("", pair[2], namespace)}
    if name == "cluster" or (name not in _TEXT and text.startswith(("{", "[", "(", "range("))):
        return _evaluate(text, namespace)
    if name in _TEXT and not _STRING.fullmatch(text):
        return text
    try:
        return ast.literal_eval(text.capitalize() if name in _SWITCHES else text)
    except (ValueError, SyntaxError):
        return text


def _evaluate(expression: str, namespace: dict[str, Any], axis: str | None = None) -> Any:
    braced = axis is not None and re.fullmatch(r"\$\{?([\w.]+)\}?|\{(\w+)\}", expression)
    if braced and (braced[1] or isinstance(namespace.get(braced[2]), list)):
        plain = f"{axis}={braced[1] or braced[2]}".lstrip("=")
        raise UsageError(f"Write {plain}: it is Python already, and only a flag's value takes a $.")
    try:
        return eval(expression, dict(namespace))  # a copy, so that `:=` changes nothing
    except Exception as error:
        # A fault inside a function that the line calls needs its traceback.
        files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)}
        if isinstance(error, BadUsage):
            raise UsageError(f"Cannot evaluate {expression}: {error}") from None
        if files - {__file__, "<string>"}:
            raise
        hint = ""
        if isinstance(error, NameError):
            is_module = re.search(rf"\b{error.name}\.[\w.]+\(", expression)
            advice = (
                " Import it in an earlier cell."
                if is_module
                else " If it is text, put it in quotes."
            )
            hint = (not is_module and suggestion(error.name or "", namespace)) or advice
        elif "Distribution'" in str(error):
            hint = " A range is drawn later: use loguniform or a list, or do the sum in the cell."
        problem = error.msg if isinstance(error, SyntaxError) else error
        raise UsageError(
            f"Cannot evaluate {expression}: {type(error).__name__}: {problem}.{hint}"
        ) from None
