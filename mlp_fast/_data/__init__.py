"""Checks on what users pass, and data sets made of it."""
