"""The reference methods. Each uses the same interface as anyone else's."""
