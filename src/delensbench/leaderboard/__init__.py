"""Entries, their checks and ranking, and the site."""
