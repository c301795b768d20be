"""Fits values into boolean and numeric types."""

from decimal import Decimal
from typing import Final

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.types import DataType, Kind, Trait
from .conversion_errors import cast, reject, require
from .forms import arrow_type, as_text, each, is_text, occurring

NUMBER: Final = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?"
_NAN: Final = "(?i:nan)"
_INFINITY: Final = "(?i:[-+]?inf(?:inity)?)"


def fit_boolean(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    if pa.types.is_boolean(array.type):
        return array
    text = pc.ascii_lower(as_text(array))
    require(text, "0|1|t|f|true|false", "is neither 0 nor 1")
    return pc.match_substring_regex(text, "^[1t]")


def reject_non_finite(array: pa.Array, target: DataType) -> pa.Array:
    if pa.types.is_floating(array.type) or (is_text(array) and occurring(array, "nN")):
        for trait, pattern, test in ((Trait.NAN, _NAN, pc.is_nan), (Trait.INFINITY, _INFINITY, pc.is_inf)):
            if trait not in target.traits:
                bad = pc.match_substring_regex(array, f"^{pattern}$") if is_text(array) else test(array)
                reject(bad, "is not a finite number")
    return array


def _digits(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    """The values as plain decimal text, with no exponent and no plus sign."""
    if source.kind is Kind.BITS:
        return each(array, lambda bits: str(int(bits or "0", 2)), pa.string())
    text = as_text(array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array)
    require(text, f"{NUMBER}|{_NAN}|{_INFINITY}", "is not a number")
    reject_non_finite(text, target)
    return each(text, lambda number: format(Decimal(number), "f"), pa.string()) if occurring(text, "eE+") else text


def _within_scale(text: pa.Array, scale: int) -> pa.Array:
    if scale < 0:
        require(text, rf"-?(?:0|\d*0{{{-scale}}})(?:\.0*)?|{_NAN}", "would be rounded")
    kept = max(scale, 0)
    reject(pc.match_substring_regex(text, rf"\.\d{{{kept}}}0*[1-9]"), "would be rounded")
    if not occurring(text, "."):
        return text
    text = pc.replace_substring_regex(text, r"^(-?)\.", r"\10.")
    return pc.utf8_rtrim(pc.replace_substring_regex(text, rf"(\.\d{{{kept}}})0+$", r"\1"), ".")


def fit_integer(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    if pa.types.is_boolean(array.type):
        return array.cast(pa.int64())
    if not pa.types.is_integer(array.type) and (source.kind is not Kind.INTEGER or Trait.LOOSE in source.traits):
        array = _within_scale(_digits(array, source, target), 0)
    whole = cast(array, arrow_type(target), "is out of range")
    assert target.bounds
    low, high = (pa.scalar(bound, whole.type) for bound in target.bounds)
    reject(pc.or_(pc.less(whole, low), pc.greater(whole, high)), "is out of range")
    return whole


def fit_decimal(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    text = _digits(array, source, target)
    if target.scale is not None:
        text = _within_scale(text, target.scale)
    if (whole := target.whole_digits) is not None:
        too_large = rf"^-?0*[1-9]\d{{{whole}}}" if whole >= 0 else rf"^-?0*(?:\.0{{0,{-whole - 1}}})?[1-9]"
        reject(pc.match_substring_regex(text, too_large), "is out of range")
    if target.significant:
        digits = pc.utf8_trim(pc.replace_substring_regex(text, r"\D", ""), "0")
        tiny = pc.match_substring_regex(text, r"\.0{130}\d*[1-9]")  # Oracle's NUMBER makes it 0
        reject(pc.or_(pc.greater(pc.binary_length(digits), target.significant), tiny), "would be rounded")
    if Trait.DOUBLES in target.traits:
        reject(each(text, lambda number: not survives_double(number), pa.bool_()), "would be rounded")
    return text


def survives_double(number: str) -> bool:
    """Whether a store of 64-bit integers and floats gives this number back."""
    if number.lstrip("-").isdigit() and len(number) < 21 and -(2**63) <= int(number) < 2**63:
        return True
    return Decimal(repr(float(number))) == Decimal(number)


def fit_float(array: pa.Array, source: DataType, target: DataType) -> pa.Array:
    narrow = np.float32 if target.precision == 32 else np.float64
    if pa.types.is_floating(array.type) or (source.kind is Kind.FLOAT and Trait.LOOSE not in source.traits):
        wide = reject_non_finite(array.cast(pa.float64()), target)
        back = wide.cast(pa.from_numpy_dtype(narrow), safe=False).cast(pa.float64())
        reject(pc.and_(pc.not_equal(wide, back), pc.invert(pc.is_nan(wide))), "would be rounded")
    else:
        text = _digits(array, source, target)
        with np.errstate(over="ignore"):
            exact = each(text, lambda n: n.lower() == "nan" or Decimal(str(narrow(n))) == Decimal(n), pa.bool_())
        reject(pc.invert(exact), "would be rounded")
        wide = text.cast(pa.float64())
        if source.kind is Kind.FLOAT:  # floats that came as text get the same answer as those that did not
            return fit_float(wide, source, target)
    if (scale := target.scale) is not None:
        reject(each(wide, lambda n: narrow(round(n, scale)) != narrow(n), pa.bool_()), "would be rounded")
    return wide
