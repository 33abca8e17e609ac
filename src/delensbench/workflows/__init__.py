"""Jobs that join the parts: built-in methods with the runner, and the demo."""
