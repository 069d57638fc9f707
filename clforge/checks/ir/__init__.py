"""Reads clang's unoptimized LLVM IR and its debug information, parsing only what a rule asks for."""
