"""Loaders for people who train networks."""
