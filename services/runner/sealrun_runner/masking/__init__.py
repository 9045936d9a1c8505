"""Hides bound secrets in logs, errors and results."""
