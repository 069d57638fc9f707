"""LLVM toolchains: discovery, probes, commands, preprocessing and diagnostics."""
