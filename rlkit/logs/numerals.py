"""Numbers that are written as text, with the marks that the `data` keys state."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

DECIMAL = {"point": r"\.", "comma": ","}
THOUSANDS = {"comma": ",", "point": r"\.", "space": "[ \xa0\u202f]", "apostrophe": "['\u2019]"}
NO_NUMBER = [*pyarrow.csv.ConvertOptions().null_values, "None", "<NA>"]
"""How programs write an empty cell among numbers, as `NA`. Among categories these are names."""

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|[A-Z]{3}[ \xa0])[ \xa0]?"
_UNIT = r"[ \xa0\x{202f}]?(?:[%‰\p{Sc}]|°\pL?|\pL{1,3})|[ \xa0]\pL[\pL/]{0,9}"
_DIGITS = r"[.,]?\d(?:[\d.,'\x{2019} \xa0\x{202f}]*\d)?\.?(?:[eE][-+]?\d+)?"
_SIGN = r"[-+\x{2212}]?"
_PARTS = (
    rf"^(?P<sign>{_SIGN})(?P<before>{_CURRENCY})?(?P<rest>{_SIGN}{_DIGITS})(?P<after>{_UNIT})?$"
)


def plain_numbers(text: pa.ChunkedArray, decimal: str, thousands: str | None) -> np.ndarray | None:
    """Return a column that has nothing but numbers and nulls, which is the quick case."""
    if decimal != "point" or thousands == "point":
        return None
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def without_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Split values such as `$12` and `45%` into their numbers and their units.

    The number is null where a value is nothing of the kind.
    """
    parts = pc.extract_regex(text, _PARTS)
    sign, before, rest, after = (pc.struct_field(parts, [index]) for index in range(4))
    number = pc.replace_substring(pc.binary_join_element_wise(sign, rest, ""), "\u2212", "-")
    return number, pc.utf8_trim_whitespace(pc.binary_join_element_wise(before, after, ""))


def marked_numbers(text: pa.Array, decimal: str, thousands: str | None) -> np.ndarray:
    """Return the numbers, with NaN for any value that is not one under these marks."""
    mark, whole = DECIMAL[decimal], r"\d+"
    if thousands:
        whole = (
            rf"(\d+|[1-9]\d{{0,2}}({THOUSANDS[thousands]}\d{{2,3}})*{THOUSANDS[thousands]}\d{{3}})"
        )
    pattern = rf"^[-+]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$"
    text = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    if thousands:
        text = pc.replace_substring_regex(text, THOUSANDS[thousands], "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)


def marks_that_fit(text: pa.Array) -> list[tuple[str, str | None]]:
    """Return the decimal and thousands marks under which all of these values are numbers."""

    def fits(decimal: str, thousands: str | None) -> bool:
        return decimal != thousands and not np.isnan(marked_numbers(text, decimal, thousands)).any()

    found = (next(((d, t) for t in (None, *THOUSANDS) if fits(d, t)), None) for d in DECIMAL)
    return [marks for marks in found if marks is not None]
