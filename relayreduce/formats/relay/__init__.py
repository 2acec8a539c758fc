"""Relay's text format."""
