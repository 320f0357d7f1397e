"""Optional components of a service."""
