"""The frozen types that carry all data between layers."""
