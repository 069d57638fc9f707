"""The tuning loop: `clforge isa`, its previews, and watch mode."""
