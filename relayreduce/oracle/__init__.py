"""Sides, symptoms and cures: does a program fail, and is it still the same bug?"""
