"""`clforge test`: runs the tests of a config on each cell's binary in the emulator, and checks the outputs."""
