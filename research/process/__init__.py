"""This process: its devices, the other hosts, signals, and what it says while it works."""
