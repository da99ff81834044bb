"""Loaders that feed the devices, and replicas on threads and in processes."""
