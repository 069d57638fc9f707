"""What each arithmetic operation computes, independent of its encoding and of the generation."""
