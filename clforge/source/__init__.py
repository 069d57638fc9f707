"""Source languages, compiler options and preprocessor directives."""
