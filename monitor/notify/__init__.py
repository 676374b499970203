"""Telling people and programs about alerts."""
