"""Scoring of a verification chain against labelled answers."""
