"""Runs scripts that were written for the CPU on the device."""
