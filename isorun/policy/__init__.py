"""Policy decides. Everything here is pure: no clock, file or process."""
