"""Fields that hold a number of pods, or a percentage of them."""

import re

from moorage.api.errors import FieldError
from moorage.api.meta.wire import shown


def scaled(
    amount: int | str, total: int, field: str, *, round_up: bool = True, may_exceed: bool = False
) -> int:
    """Return `amount` as a number, taking a percentage of `total`.

    `may_exceed` allows over 100%.
    """
    if isinstance(amount, int) and amount >= 0:
        return amount
    if not re.fullmatch(r"\d{1,9}%" if may_exceed else r"(100|\d\d?)%", str(amount), re.ASCII):
        raise FieldError(field, f"{shown(amount)} is not valid; write it like 2 or 50%")
    return (int(str(amount)[:-1]) * total + 99 * round_up) // 100
