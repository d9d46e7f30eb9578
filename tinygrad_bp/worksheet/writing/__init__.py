"""Syntax trees as text again: in the author's notation, in plain text or as LaTeX."""
