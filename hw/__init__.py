"""The rig interface, the rig server and the instrument drivers."""
