"""Compares the emulator with PoCL, Oclgrind and the constant folder of LLVM. See docs/emulator.md."""
