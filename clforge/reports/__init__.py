"""Renders builds as HTML, Markdown and CI formats, and compares them."""
