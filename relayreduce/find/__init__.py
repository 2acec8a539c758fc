"""Reads a program, and finds the sides, constants and tensors with which it fails."""
