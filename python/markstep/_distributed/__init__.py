"""Replicas: how they are launched, how they connect, and their collectives."""
