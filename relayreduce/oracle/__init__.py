"""Decides whether a program fails and whether it is still the same bug, in terms of sides, symptoms and cures."""
