"""Maths on arrays, with no I/O. Temperatures are in μK and polarization is COSMO."""
