"""Policies: which models to keep, and how their forecasts become one prediction."""
