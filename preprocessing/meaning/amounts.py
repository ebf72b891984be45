"""Prices and quantities, as shops write them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from preprocessing.arrays import Array, encode, text_bytes
from preprocessing.logs.values import parse_numbers

PRICE_UNITS = 10_000
_LARGEST_PRICE = 2**62 // PRICE_UNITS
_PLAIN = frozenset(b"0123456789.-")
_CURRENCY_CODES = (
    "AED|ARS|AUD|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|HKD|HUF|IDR|ILS|INR|JPY|KRW|"
    "MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_CURRENCY_OR_SPACE = rf"\b[A-Z]{{1,2}}\$|\p{{Sc}}|{_CURRENCY_CODES}|kr\.?|zł|Kč|\p{{Zs}}"


def parse_amounts(text: pa.Array) -> Array:
    """Reads `9`, `$9.00`, `9.00 USD` and `1.234,50 €`. Gives NaN for anything else."""
    codes, distinct = encode(text)
    is_plain = _PLAIN.issuperset(text_bytes(distinct)[0].tobytes())
    whole, fraction, valid = parse_numbers(distinct if is_plain else _bare(distinct))
    return np.where(valid, whole + fraction, np.nan)[codes]


def _bare(text: pa.Array) -> pa.Array:
    """Without the currency, and without the marks between groups of digits."""
    bare = pc.replace_substring_regex(text, _CURRENCY_OR_SPACE, "")
    points_group_digits = pc.match_substring_regex(bare, r"^-?\d{1,3}(\.\d{3})+,\d+$")
    bare = pc.if_else(points_group_digits, pc.replace_substring(bare, ".", ""), bare)
    commas_group_digits = pc.match_substring_regex(bare, r"^-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?$")
    return pc.if_else(commas_group_digits, pc.replace_substring(bare, ",", ""), bare)


def parse_prices(text: pa.Array) -> Array:
    """Prices in ten-thousandths, with 0 for one that is unreadable or negative."""
    amounts = parse_amounts(text)
    known = (amounts > 0) & (amounts < _LARGEST_PRICE)
    return np.rint(np.where(known, amounts, 0) * PRICE_UNITS).astype(np.int64)
