"""Relax, written as TVMScript."""
