"""Executes AMDGPU code objects on the CPU, and checks their memory accesses and synchronization."""
