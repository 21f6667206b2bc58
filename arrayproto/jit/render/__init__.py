"""Renderers: each turns a kernel into source code for one target."""
