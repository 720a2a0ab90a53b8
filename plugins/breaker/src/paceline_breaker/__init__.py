"""Keeps an app up while its storage is down. Configured under `[resilience]`."""
