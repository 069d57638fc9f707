"""The address spaces of a launch, and the shadow state that detects races."""
