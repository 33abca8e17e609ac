"""How long a server that limits its rate has asked us to wait."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

TOO_MANY_REQUESTS = 429


def requested_pause(error: Exception) -> float | None:
    """The wait that a failed HTTP request was told to make.

    Parameters
    ----------
    error
        What the request raised. aiohttp's errors carry the reply's status and headers.

    Returns
    -------
    Seconds; 0 if the server limits the rate and names no time; None if the request failed for another reason.
    """
    headers: Mapping[str, str] = getattr(error, "headers", None) or {}
    retry_after = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", retry_after):
        return float(retry_after)
    if (until := _timestamp(retry_after)) is not None:
        now = _timestamp(headers.get("Date", "")) or time.time()  # the server's clock may differ from ours
        return max(until - now, 0)
    if getattr(error, "status", None) != TOO_MANY_REQUESTS:
        return None
    # Hugging Face gives the time until its window resets, as in `RateLimit: "resolvers";r=0;t=55`.
    reset = re.search(r";\s*t=(\d+)", headers.get("RateLimit", ""))
    return float(reset[1]) if reset else 0


def _timestamp(http_date: str) -> float | None:
    parsed = parsedate_tz(http_date)
    try:
        return parsed and mktime_tz(parsed)
    except (ValueError, OverflowError):
        return None
