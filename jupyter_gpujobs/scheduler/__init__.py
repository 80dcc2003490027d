"""Deciding which job runs where and when."""
