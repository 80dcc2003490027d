"""The precision and rounding of `decimal`."""

from .library import Library

LIBRARY = Library(
    read_settings=lambda decimal: {"context": decimal.getcontext().copy()},
    apply_settings=lambda decimal, values: decimal.setcontext(values["context"]),
    compared=lambda values: [
        f"prec={context.prec}, rounding={context.rounding}"
        for context in values.values()
        if (context.prec, context.rounding) != (28, "ROUND_HALF_EVEN")
    ],
)
