"""The method interface, running, reading predictions, metrics and plots."""
