"""Carrying samples between domains: days, subjects or sites."""
