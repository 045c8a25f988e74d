"""Comparing methods: configs × option values × seeds, and the tables and plots of their results."""
