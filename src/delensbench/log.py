"""The logger to which progress goes."""

import logging

log = logging.getLogger("delensbench")
