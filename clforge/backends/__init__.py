"""The compilers. Each module or package that is named after a backend defines `BACKEND`."""
