"""The config file, the flags that override it, and the project that results."""
