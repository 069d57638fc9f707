"""The audit: compares a parsed Binary with its Expectation, and gives each runtime's verdict."""
