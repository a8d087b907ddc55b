"""Runs experiments in batches of replicas and chunks of time, on threads and devices."""
