"""Recipes, generation, the store, transfer and loaders."""
