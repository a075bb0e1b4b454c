"""A country's public holidays as drivers: how many fall in the period of each point."""

import datetime
import re
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from jaxcomp._data.labels import Driver, Labels
from jaxcomp._data.series import Data
from jaxcomp._support.options import option

_EASTER = re.compile(r"Easter|Good Friday|Maundy|Holy (Thursday|Saturday)")
_USUAL_YEARS = range(2005, 2025)  # Over which a holiday is seen to move.
_CLEAR = 3.0  # Nats by which the data must speak against the usual meaning of a week's date.


def drivers_of(country: str, data: Data, labels: Labels) -> list[Driver]:
    """One for them all. By the week or the month, each feast that moves has one more."""
    if labels.calendar is None:
        raise ValueError(
            f"Holidays need dates as x. Give dates, or leave out {option('holidays')}."
        )
    name = "public holiday" if "holiday" in (d.name for d in labels.drivers) else "holiday"
    every = Driver(name, country=country)
    every = replace(every, reach=_reach(every, data, labels))
    if not every.reach:
        return [every]
    taken, monthly = {driver.name for driver in labels.drivers}, labels.calendar.unit == "year"
    return [every] + [
        replace(every, name=f"{feast} holiday" if feast in taken else feast, feast=feast)
        for feast, days in _feasts(country, _USUAL_YEARS).items()
        if np.ptp([day.month if monthly else day.timetuple().tm_yday / 8 for day in days]) >= 1
    ]


def count(driver: Driver, labels: Labels, x: np.ndarray) -> np.ndarray:
    assert labels.calendar is not None
    places, back = np.unique(np.where(np.isnan(x), np.nanmin(x), x), return_inverse=True)
    # A month counts whole, on whichever day.
    unit: Literal["M", "D"] = "M" if driver.reach and labels.calendar.unit == "year" else "D"
    ends = [
        labels.calendar.to_dates(at).tz_localize(None).to_numpy().astype(f"datetime64[{unit}]")
        for at in (places, places + driver.reach)
    ]
    closes, day = np.timedelta64(int(driver.reach < 0), unit), np.timedelta64(1, "D")
    first, last = (np.sort(ends, 0) + closes).astype("datetime64[D]")
    last = np.maximum(last, first + day)
    years = range(first.min().item().year, (last.max() - day).item().year + 1)
    known = _holidays(driver.country, years)
    if years[0] < known.start_year or years[-1] > known.end_year:
        raise ValueError(
            f"The holidays of {driver.country} are known from {known.start_year} to "
            f"{known.end_year}, and these dates run from {years[0]} to {years[-1]}. Keep to those "
            "years, or mark the holidays in a covariate of your own."
        )
    chosen = _feasts(driver.country, years).get(driver.feast, ()) if driver.feast else known
    days = np.array(sorted(chosen), "datetime64[D]")
    return (days.searchsorted(last) - days.searchsorted(first))[back].reshape(x.shape) * 1.0


def _reach(driver: Driver, data: Data, labels: Labels) -> float:
    """See `Driver.reach`."""
    calendar, row = labels.calendar, int(np.isnan(data.y).sum(1).argmin())
    assert calendar is not None
    seen = np.flatnonzero(~np.isnan(data.y[row]))
    seen = seen[np.argsort(data.x[row, seen, 0])]
    x, y = data.x[row, seen, 0], data.y[row, seen]
    step = calendar.step(x)
    stamps = calendar.to_stamps([x[0], x[0] + step])
    if np.ptp(stamps) < np.timedelta64(5, "D"):
        return 0.0
    if calendar.unit == "year":
        return -step if calendar.anchor in ("31", "last weekday") else step

    def gain(reach: float) -> float:
        """Of the line from the count's second differences to y's."""
        a, b = np.diff(count(replace(driver, reach=reach), labels, x), 2), np.diff(y, 2)
        return len(a) / 4 * (a @ b) ** 2 / ((a @ a) * (b @ b) or 1)

    # A week is named after its last day, as pandas does, if that is a Friday, Saturday or Sunday.
    # Others start their weeks on a Sunday, so the data may overrule this.
    usual = -step if stamps[0].item().weekday() >= 4 else step
    return -usual if gain(-usual) > gain(usual) + _CLEAR else usual


def _feasts(country: str, years: range) -> dict[str, set[datetime.date]]:
    """The days of each holiday by its name. Easter's are its Sunday."""
    known, found = _holidays(country, years), defaultdict(set)
    for day in sorted(known):
        for name in known.get_list(day):
            if _EASTER.search(name):
                found["Easter"].add(day + datetime.timedelta((9 - day.weekday()) % 7 - 3))
            elif "observed" not in name and "substituted" not in name:
                found[name.removesuffix(" (estimated)")].add(day)
    return found


@lru_cache(maxsize=16)
def _holidays(code: str, years: range) -> Any:
    import holidays

    country, _, region = code.upper().replace("_", "-").partition("-")
    try:
        return holidays.country_holidays(country, region or None, years, False, language="en_US")
    except NotImplementedError:
        raise ValueError(
            f"There are no holidays for {code!r}. Give an ISO code, as in "
            f"{option('holidays', 'US')} or {option('holidays', 'DE-BY')}."
        ) from None
