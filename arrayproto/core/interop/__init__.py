"""Exchange with other libraries. A module here is imported only when its library is in use."""
