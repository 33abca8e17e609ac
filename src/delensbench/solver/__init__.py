"""The reference solver: the unlensed fields and the lensing B, given φ. Every physics baseline uses it."""
