"""Runs the sides that Relay builds, whichever format the program came in."""
