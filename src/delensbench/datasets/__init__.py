"""Recipes, generation and the store."""
