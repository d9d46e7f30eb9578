"""Why a hand gradient is wrong: the smallest change to its step that gives the same numbers."""
