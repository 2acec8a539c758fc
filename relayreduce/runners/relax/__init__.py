"""Runs the sides that Relax builds, whichever format the program came in."""
