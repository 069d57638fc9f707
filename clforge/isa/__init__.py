"""Decodes AMDGPU machine code, and analyzes its control flow and register use."""
