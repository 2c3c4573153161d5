"""Procedures that measure a rig over the wire."""
