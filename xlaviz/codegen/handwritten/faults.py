"""The record that a thread leaves when it is stopped: 64-bit words, of which the last are `sites.details`."""

from xlaviz.ir.sites import MAX_DETAILS

SITE, BLOCK, THREAD, DETAILS = range(4)
"""The site is one more than its position in `sites_of`, so that an empty record is all zeros."""
WORDS = DETAILS + MAX_DETAILS
